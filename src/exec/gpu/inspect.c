/* Checks a call's stream and buffers, before anything is queued. */
#include "exec/gpu/messages/messages.h"
#include "exec/gpu/state.h"

typedef struct inspection {
    const void *pointers[2];
    const char *names[2];
    bool is_awaited;
    bool is_mirrored;
} inspection;

/* NULL, cudaStreamLegacy and cudaStreamPerThread belong to whichever context is current. */
static bool is_default(cuda_stream stream) {
    return (uintptr_t)stream <= CUDA_STREAM_PER_THREAD;
}

static bool is_legacy(cuda_stream stream) {
    return (uintptr_t)stream <= CUDA_STREAM_LEGACY;
}

/* A fault in a kernel would ruin its context, so the whole range is checked. */
static allfold_status inspect_buffer(const char *name, const void *buffer, size_t bytes, int device,
                                     allocation *found) {
    *found = allocation_of(buffer);
    if (found->device != ANY_DEVICE && found->device != device)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "%s is on GPU %d, but this rank's calls run on GPU %d", name,
                         found->device, device);
    if (!found->is_reachable)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "%s (%p) is not memory that the GPU can reach, but the call is on CUDA "
                         "memory or on a stream",
                         name, buffer);
    if (found->is_plain ? allocation_holds(found, buffer, bytes)
                        : allocation_of((const char *)buffer + bytes - 1).is_reachable)
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "the call needs %zu bytes of %s (%p), which is past the end of its allocation",
                     bytes, name, buffer);
}

static allfold_status find_context(const inspection *asked, const gpu_call *call,
                                   cuda_context known, cuda_context *context) {
    cuda_stream stream = call->stream.handle;
    if (is_default(stream) && known) {
        *context = known;
        return ALLFOLD_OK;
    }
    const void *data = asked->pointers[call->bytes[1] > 0];
    if (is_default(stream))
        return context_choose(data ? allocation_of(data).device : ANY_DEVICE, context);
    if (cuda.stream_context(stream, context) != CUDA_OK)
        return error_set(ALLFOLD_ERR_ARGUMENT, "%p is not a usable CUDA stream", (void *)stream);
    if (known && *context != known)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "the stream belongs to another GPU or context than this communicator's "
                         "first CUDA call; make a communicator for each");
    return ALLFOLD_OK;
}

static allfold_status inspect_capture(const inspection *asked, gpu_stream *stream) {
    int state = 0;
    uint64_t id = 0;
    cuda_result result = cuda.capture_info(stream->handle, &state, &id, NULL, NULL, NULL);
    if (result == CUDA_CAPTURE_IMPLICIT)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "the default stream cannot be used while a blocking stream is captured");
    TRY(cuda_check(result, "use the stream"));
    if (state == 0)
        return ALLFOLD_OK;
    if (state != CUDA_CAPTURE_ACTIVE)
        return error_set(ALLFOLD_ERR_CUDA, "the stream's capture has failed");
    if (asked->is_awaited)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "a call that is captured in a CUDA graph cannot block or have a request");
    if (asked->is_mirrored)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "a call cannot be captured in a CUDA graph if it has a user's operation, "
                         "or if some ranks pass host memory");
    stream->capture = id;
    return ALLFOLD_OK;
}

static allfold_status inspect_in_context(const inspection *asked, gpu_call *call, int *device) {
    TRY(inspect_capture(asked, &call->stream));
    TRY(cuda_check(cuda.context_device(device), "find the current GPU"));
    for (int i = 0; i < 2; i++)
        if (call->bytes[i] > 0)
            TRY(inspect_buffer(asked->names[i], asked->pointers[i], call->bytes[i], *device,
                               &call->buffers[i]));
    return ALLFOLD_OK;
}

/* The first call that passes ties the rank to its context. */
static allfold_status inspect(gpu *self, const inspection *asked, cuda_stream stream) {
    gpu_call *call = &self->checked;
    TRY(cuda_start());
    call->stream = (gpu_stream){.handle = stream, .blocks = self->has_twin && is_legacy(stream)};
    placement found = self->place;
    cuda_context context = NULL;
    TRY(find_context(asked, call, found.context.handle, &context));
    if (!found.context.handle)
        TRY(context_keep(context, &found.context));
    TRY(context_enter(&found.context));
    allfold_status status = inspect_in_context(asked, call, &found.device);
    context_leave();
    if (status == ALLFOLD_OK && !self->place.context.handle)
        self->place = found;
    return status;
}

/* To the end of the buffer's last block. */
static size_t count_elements(const gpu *self, const task *work, allfold_buffer buffer) {
    const collective_row *row = &collective_rows[work->signature.collective];
    const block_table *table = &work->tables[buffer];
    if (!table->counts && row->counts == COUNTS_SHARED)
        return work->tables[!buffer].counts[self->comm.rank];
    if (!table->counts)
        return work->count * (row->holds[buffer] == HOLDS_BLOCKS ? (size_t)self->comm.size : 1);
    size_t end = 0;
    for (int slot = 0; slot < self->comm.size; slot++)
        if (table->counts[slot] > 0)
            end = MAX(end, (table->offsets ? table->offsets[slot] : end) + table->counts[slot]);
    return end;
}

allfold_status gpu_check(gpu *self, const task *work, void *stream, bool is_awaited) {
    const inspection asked = {{work->send, work->recv},
                              {"send", "recv"},
                              is_awaited,
                              self->is_mixed || work->op >= ALLFOLD_FIRST_USER_OP};
    self->checked = (gpu_call){0};
    for (allfold_buffer buffer = 0; buffer <= ALLFOLD_BUFFER_OUTPUT; buffer++)
        if (asked.pointers[buffer])
            self->checked.bytes[buffer] =
                count_elements(self, work, buffer) * allfold_dtype_size(work->dtype);
    return inspect(self, &asked, stream);
}

allfold_status gpu_check_message(gpu *self, const message *work, void *stream, bool is_awaited) {
    const inspection asked = {{work->bytes ? work->buffer : NULL},
                              {"the buffer"},
                              is_awaited,
                              messages_are_mirrored(self, work->peer)};
    self->checked = (gpu_call){.bytes = {work->bytes}};
    return inspect(self, &asked, stream);
}

const gpu_call *gpu_checked(const gpu *self) {
    return &self->checked;
}
