/* Collective calls that do not run at once on the calling thread. */
#include "comm/dispatch.h"

#include "comm/options.h"

enum { MOST_PENDING = WATCH_HISTORY / 2 };

static allfold_status queue(allfold_comm *comm, const allfold_call *call, task *work) {
    /* Queueing on a stream may wait for other ranks too. */
    if (work->on_gpu || engine_count_tasks(comm->engine) > MOST_PENDING)
        group_hand_over();
    engine_drain(comm->engine, MOST_PENDING);
    TRY(watch_status(comm->watch));
    watch_record(comm->history, &work->signature);
    if (call->request)
        return request_start(comm, work, options_stream(call), call->request);
    if (!call->on_stream && group_is_open())
        return group_add(comm, work, NULL);
    const gpu_call *checked = gpu_checked(comm->gpu);
    uint32_t number = 0;
    TRY(gpu_enqueue(comm->gpu, work, checked, &number));
    return call->on_stream && !checked->stream.blocks ? ALLFOLD_OK : gpu_wait(comm->gpu, number);
}

allfold_status dispatch_queued(allfold_comm *comm, const allfold_call *call, task *work) {
    return group_note(queue(comm, call, work));
}
