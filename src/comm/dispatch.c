/* Collective calls that do not run at once on the calling thread. */
#include "comm/dispatch.h"

enum { MOST_PENDING = WATCH_HISTORY / 2, MOST_DEFERRED = WATCH_HISTORY / 4 };

static allfold_status queue(allfold_comm *comm, const allfold_call *call, task *work) {
    if (group_count_deferred(comm) >= MOST_DEFERRED ||
        engine_count_tasks(comm->engine) > MOST_PENDING)
        group_hand_over();
    engine_drain(comm->engine, MOST_PENDING);
    TRY(watch_status(comm->watch));
    watch_record(comm->history, &work->signature);
    /* A call on CUDA memory may use the engine too, so no other may get there before it. */
    if (work->on_gpu ? call->request || group_is_open() : group_count_deferred(comm) > 0)
        return group_defer(comm, work, call);
    if (!work->on_gpu)
        return call->request ? request_start(comm, work, call->request) : group_add(comm, work);
    const gpu_call *checked = gpu_checked(comm->gpu);
    uint32_t number = 0;
    TRY(gpu_enqueue(comm->gpu, work, checked, &number));
    return call->on_stream && !checked->stream.blocks ? ALLFOLD_OK : gpu_wait(comm->gpu, number);
}

allfold_status dispatch_queued(allfold_comm *comm, const allfold_call *call, task *work) {
    return group_note(queue(comm, call, work));
}
