/* Joins the streams that a group names for one communicator. */
#include "streams.h"

static ncclResult_t follow(ncclComm_t comm, cudaStream_t later, cudaStream_t earlier) {
    void *event = NULL;
    int mode = 0;
    TRY(cuda_enter(comm->context, &mode));
    int result = cuda.event_create(&event, CUDA_EVENT_UNTIMED);
    if (result == 0) {
        result = cuda.event_record(event, earlier);
        if (result == 0)
            result = cuda.stream_wait_event(later, event, 0);
        cuda.event_destroy(event);
    }
    cuda_leave(mode);
    return cuda_check(result, "join the streams of a group");
}

static bool is_apart(const call *self) {
    return self->comm->has_hub && self->stream != self->comm->hub;
}

ncclResult_t streams_join(const call *calls, size_t count) {
    const call *end = calls + count;
    for (const call *each = calls; each < end; each++)
        each->comm->has_hub = false;
    for (const call *each = calls; each < end; each++)
        if (!call_is_message(each) && !each->comm->has_hub) {
            each->comm->has_hub = true;
            each->comm->hub = each->stream;
        }
    for (const call *each = calls; each < end; each++)
        if (is_apart(each))
            TRY(follow(each->comm, each->comm->hub, each->stream));
    for (const call *each = calls; each < end; each++)
        if (is_apart(each))
            TRY(follow(each->comm, each->stream, each->comm->hub));
    return ncclSuccess;
}
