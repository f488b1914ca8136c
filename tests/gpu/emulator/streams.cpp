/* Streams, with the legacy stream's implicit order, and events. */
#include "streams.h"

#include "capture.h"

enum { LEGACY_HANDLE = 1, PER_THREAD_HANDLE = 2 };
enum { NON_BLOCKING = 1, UNTIMED = 2, EXTERNAL = 1 };

Ref<Stream> stream_new(Context *context, bool is_blocking) {
    auto stream = std::make_shared<Stream>();
    stream->context = context;
    stream->id = next_id();
    stream->is_blocking = is_blocking;
    handle_add(stream);
    return stream;
}

template <class T> static void drop_handles(Context *context) {
    auto &all = forever<Handles<T>>();
    for (auto at = all.begin(); at != all.end();)
        at = at->second->context == context ? all.erase(at) : std::next(at);
}

void streams_drop(Context *context) {
    drop_handles<Stream>(context);
    drop_handles<Event>(context);
}

static Ref<Stream> stream_of_thread(Context *context) {
    static thread_local std::map<uint64_t, Stream *> by_context;
    Stream *&stream = by_context[context->id];
    if (!stream)
        stream = stream_new(context, true).get();
    return handle_find(stream);
}

Result stream_find(Stream *handle, Ref<Stream> *stream) {
    if (uintptr_t(handle) > PER_THREAD_HANDLE) {
        *stream = handle_find(handle);
        if (!*stream)
            report("stream %p does not exist, which may crash the real driver", (void *)handle);
        return *stream ? OK : INVALID_HANDLE;
    }
    Context *context = context_top();
    REQUIRE(context, INVALID_CONTEXT);
    REQUIRE(context->is_alive, CONTEXT_DESTROYED);
    *stream = uintptr_t(handle) == PER_THREAD_HANDLE ? stream_of_thread(context) : context->legacy;
    return OK;
}

Result stream_open(Stream *handle, Ref<Stream> *stream) {
    TRY(stream_find(handle, stream));
    Context *context = (*stream)->context;
    while (context->draining > 0)
        await_change();
    REQUIRE(context->is_alive, CONTEXT_DESTROYED);
    TRY(context->error);
    return capture_check_stream(**stream);
}

Tasks stream_predecessors(const Stream &stream) {
    Tasks before = {stream.last};
    if (&stream == stream.context->legacy.get()) {
        for (auto &entry : forever<Handles<Stream>>())
            if (entry.second->context == stream.context && entry.second->is_blocking)
                before.push_back(entry.second->last);
    } else if (stream.is_blocking) {
        before.push_back(stream.context->legacy->last);
    }
    return before;
}

void stream_add(Stream &stream, Work work) {
    if (stream.capture)
        capture_node(stream)->work = std::move(work);
    else
        stream.last = task_add(stream.context, stream_predecessors(stream), std::move(work));
}

static Result await_task(Context *context, const Ref<Task> &task) {
    while (!task_is_done(task))
        await_change();
    return context->error;
}

Result stream_finish(Stream &stream) {
    return await_task(stream.context, task_add(stream.context, stream_predecessors(stream), {}));
}

API(cuStreamCreate, (Stream * *stream, unsigned flags), (stream, flags)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    REQUIRE(flags <= NON_BLOCKING, INVALID_VALUE);
    *stream = stream_new(context, flags != NON_BLOCKING).get();
    return OK;
}

API(cuStreamCreateWithPriority, (Stream * *stream, unsigned flags, int), (stream, flags, 0)) {
    return cuStreamCreate_body(stream, flags);
}

API(cuCtxGetStreamPriorityRange, (int *least, int *greatest), (least, greatest)) {
    if (least)
        *least = 0;
    if (greatest)
        *greatest = -5;
    return OK;
}

API(cuStreamDestroy_v2, (Stream * handle), (handle)) {
    Ref<Stream> stream;
    REQUIRE(uintptr_t(handle) > PER_THREAD_HANDLE, INVALID_HANDLE);
    TRY(stream_find(handle, &stream));
    handle_remove(handle);
    return stream->context->error;
}

API(cuStreamGetCtx, (Stream * handle, Context **context), (handle, context)) {
    Ref<Stream> stream;
    TRY(stream_find(handle, &stream));
    *context = stream->context;
    return OK;
}

API(cuStreamGetId, (Stream * handle, uint64_t *id), (handle, id)) {
    Ref<Stream> stream;
    TRY(stream_find(handle, &stream));
    if (stream->capture)
        return capture_spoil(*stream->capture, CAPTURE_UNSUPPORTED);
    *id = stream->id;
    return OK;
}

static Result stream_to_observe(Stream *handle, Ref<Stream> *stream) {
    TRY(stream_find(handle, stream));
    TRY((*stream)->context->error);
    TRY(capture_check_stream(**stream));
    if ((*stream)->capture)
        return capture_spoil(*(*stream)->capture, CAPTURE_UNSUPPORTED);
    return capture_check_unsafe();
}

API(cuStreamQuery, (Stream * handle), (handle)) {
    Ref<Stream> stream;
    TRY(stream_to_observe(handle, &stream));
    for (const Ref<Task> &task : stream_predecessors(*stream))
        REQUIRE(task_is_done(task), NOT_READY);
    return OK;
}

API(cuStreamSynchronize, (Stream * handle), (handle)) {
    Ref<Stream> stream;
    TRY(stream_to_observe(handle, &stream));
    return stream_finish(*stream);
}

API(cuEventCreate, (Event * *event, unsigned flags), (event, flags)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    *event = handle_add(std::make_shared<Event>());
    (*event)->context = context;
    (*event)->is_timed = !(flags & UNTIMED);
    return OK;
}

API(cuEventDestroy_v2, (Event * event), (event)) {
    return handle_remove(event) ? OK : INVALID_HANDLE;
}

API(cuEventRecordWithFlags, (Event * event, Stream *handle, unsigned flags),
    (event, handle, flags)) {
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    REQUIRE(handle_find(event) && event->context == stream->context, INVALID_HANDLE);
    if (flags == EXTERNAL) {
        REQUIRE(stream->capture, ILLEGAL_STATE);
        capture_node(*stream)->records = handle_find(event);
        return OK;
    }
    event->capture = stream->capture;
    event->frontier = stream->frontier;
    if (!stream->capture) {
        stream_add(*stream, {});
        event->last = stream->last;
    }
    return OK;
}

API(cuEventRecord, (Event * event, Stream *handle), (event, handle)) {
    return cuEventRecordWithFlags_body(event, handle, 0);
}

API(cuStreamWaitEvent, (Stream * handle, Event *event, unsigned flags), (handle, event, flags)) {
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    REQUIRE(handle_find(event), INVALID_HANDLE);
    if (flags == EXTERNAL) {
        REQUIRE(stream->capture, ILLEGAL_STATE);
        capture_node(*stream)->awaits = handle_find(event);
        return OK;
    }
    if (event->capture)
        return capture_join(stream, *event);
    if (stream->capture)
        return event->last ? capture_spoil(*stream->capture, CAPTURE_ISOLATION) : OK;
    Tasks before = stream_predecessors(*stream);
    before.push_back(event->last);
    stream->last = task_add(stream->context, before, {});
    return OK;
}

static Result check_observable(Event *event) {
    REQUIRE(handle_find(event), INVALID_HANDLE);
    TRY(event->context->error);
    if (event->capture)
        return capture_spoil(*event->capture, CAPTURED_EVENT);
    return capture_check_unsafe();
}

API(cuEventQuery, (Event * event), (event)) {
    TRY(check_observable(event));
    return task_is_done(event->last) ? OK : NOT_READY;
}

API(cuEventSynchronize, (Event * event), (event)) {
    TRY(check_observable(event));
    return await_task(event->context, Ref<Task>(event->last));
}

API(cuEventElapsedTime, (float *milliseconds, Event *start, Event *end),
    (milliseconds, start, end)) {
    for (Event *event : {start, end}) {
        TRY(cuEventQuery_body(event));
        REQUIRE(event->is_timed && event->last, INVALID_HANDLE);
    }
    *milliseconds = float(end->last->done_at - start->last->done_at) / 1e6F;
    return OK;
}

API(cuEventElapsedTime_v2, (float *milliseconds, Event *start, Event *end),
    (milliseconds, start, end)) {
    return cuEventElapsedTime_body(milliseconds, start, end);
}
