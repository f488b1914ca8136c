/* Captures streams in graphs, and enforces what is forbidden meanwhile. */
#include "capture.h"

#include <algorithm>

enum { MODE_GLOBAL, MODE_THREAD_LOCAL, MODE_RELAXED };
enum { STATUS_NONE, STATUS_ACTIVE, STATUS_INVALIDATED };

static thread_local int thread_mode = MODE_GLOBAL;

Node *capture_node(Stream &stream) {
    Node *node = graph_add(*stream.capture->graph, stream.frontier);
    stream.frontier = {node};
    return node;
}

Result capture_spoil(Capture &capture, Result why) {
    capture.is_spoilt = true;
    return why;
}

static void extend_frontier(Stream &stream, const std::vector<Node *> &nodes) {
    for (Node *node : nodes)
        if (std::count(stream.frontier.begin(), stream.frontier.end(), node) == 0)
            stream.frontier.push_back(node);
}

static bool is_legacy(const Stream &stream) {
    return &stream == stream.context->legacy.get();
}

Result capture_join(const Ref<Stream> &stream, const Event &event) {
    REQUIRE(event.capture->graph, CAPTURED_EVENT);
    if (is_legacy(*stream))
        return capture_spoil(*event.capture, CAPTURE_IMPLICIT);
    if (!stream->capture) {
        stream->capture = event.capture;
        event.capture->streams.push_back(stream);
    } else if (stream->capture != event.capture) {
        return capture_spoil(*event.capture, capture_spoil(*stream->capture, CAPTURE_MERGE));
    }
    extend_frontier(*stream, event.frontier);
    return OK;
}

template <class Test> static Result spoil_those(Result why, Test forbids) {
    Result result = OK;
    for (auto &entry : forever<Handles<Capture>>())
        if (forbids(*entry.second))
            result = capture_spoil(*entry.second, why);
    return result;
}

static bool has_stream_in(const Capture &capture, const Context *context, bool only_blocking) {
    for (const Ref<Stream> &stream : capture.streams)
        if (stream->context == context && (stream->is_blocking || !only_blocking))
            return true;
    return false;
}

Result capture_check_stream(const Stream &stream) {
    if (stream.capture)
        return stream.capture->is_spoilt ? CAPTURE_INVALIDATED : OK;
    return spoil_those(CAPTURE_IMPLICIT, [&](const Capture &capture) {
        return is_legacy(stream) && has_stream_in(capture, stream.context, true);
    });
}

Result capture_check_unsafe() {
    return spoil_those(CAPTURE_UNSUPPORTED, [](const Capture &capture) {
        if (thread_mode == MODE_RELAXED || capture.mode == MODE_RELAXED)
            return false;
        return pthread_equal(capture.thread, pthread_self()) ||
               (thread_mode == MODE_GLOBAL && capture.mode == MODE_GLOBAL);
    });
}

Result capture_forbid_in(const Context *context) {
    return spoil_those(CAPTURE_UNSUPPORTED, [&](const Capture &capture) {
        return has_stream_in(capture, context, false);
    });
}

API(cuThreadExchangeStreamCaptureMode, (int *mode), (mode)) {
    REQUIRE(*mode >= MODE_GLOBAL && *mode <= MODE_RELAXED, INVALID_VALUE);
    std::swap(*mode, thread_mode);
    return OK;
}

API(cuStreamBeginCapture_v2, (Stream * handle, int mode), (handle, mode)) {
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    REQUIRE(!is_legacy(*stream), CAPTURE_UNSUPPORTED);
    REQUIRE(!stream->capture, ILLEGAL_STATE);
    REQUIRE(mode >= MODE_GLOBAL && mode <= MODE_RELAXED, INVALID_VALUE);
    stream->capture = std::make_shared<Capture>(
        Capture{next_id(), mode, pthread_self(), std::make_shared<Graph>(), {stream}});
    handle_add(stream->capture);
    handle_add(stream->capture->graph);
    return OK;
}

static bool is_joined(const Capture &capture) {
    std::set<Node *> reached;
    for (std::vector<Node *> open = capture.streams[0]->frontier; !open.empty();) {
        Node *node = open.back();
        open.pop_back();
        if (reached.insert(node).second)
            open.insert(open.end(), node->after.begin(), node->after.end());
    }
    for (const Ref<Stream> &stream : capture.streams)
        for (Node *node : stream->frontier)
            if (reached.count(node) == 0)
                return false;
    return true;
}

static Result verdict_on(const Capture &capture) {
    REQUIRE(capture.mode == MODE_RELAXED || pthread_equal(capture.thread, pthread_self()),
            CAPTURE_WRONG_THREAD);
    REQUIRE(!capture.is_spoilt, CAPTURE_INVALIDATED);
    return is_joined(capture) ? OK : CAPTURE_UNJOINED;
}

API(cuStreamEndCapture, (Stream * handle, Graph **graph), (handle, graph)) {
    Ref<Stream> stream;
    TRY(stream_find(handle, &stream));
    Ref<Capture> capture = stream->capture;
    REQUIRE(capture, ILLEGAL_STATE);
    if (capture->streams[0] != stream)
        return capture_spoil(*capture, CAPTURE_UNMATCHED);
    Result result = verdict_on(*capture);
    *graph = result == OK ? capture->graph.get() : nullptr;
    if (result != OK)
        handle_remove(capture->graph.get());
    for (const Ref<Stream> &member : capture->streams) {
        member->capture = nullptr;
        member->frontier.clear();
    }
    capture->streams.clear();
    capture->graph = nullptr;
    handle_remove(capture.get());
    return result;
}

API(cuStreamGetCaptureInfo_v2,
    (Stream * handle, int *status, uint64_t *id, Graph **graph, Node *const **nodes, size_t *count),
    (handle, status, id, graph, nodes, count)) {
    Ref<Stream> stream;
    TRY(stream_find(handle, &stream));
    TRY(stream->context->error);
    for (auto &entry : forever<Handles<Capture>>())
        REQUIRE(!is_legacy(*stream) || !has_stream_in(*entry.second, stream->context, true),
                CAPTURE_IMPLICIT);
    const Capture *capture = stream->capture.get();
    *status = !capture ? STATUS_NONE : capture->is_spoilt ? STATUS_INVALIDATED : STATUS_ACTIVE;
    if (*status != STATUS_ACTIVE)
        return OK;
    if (id)
        *id = capture->id;
    if (graph)
        *graph = capture->graph.get();
    if (nodes)
        *nodes = stream->frontier.data();
    if (count)
        *count = stream->frontier.size();
    return OK;
}

API(cuStreamIsCapturing, (Stream * handle, int *status), (handle, status)) {
    return cuStreamGetCaptureInfo_v2_body(handle, status, nullptr, nullptr, nullptr, nullptr);
}

API(cuStreamUpdateCaptureDependencies, (Stream * handle, Node **nodes, size_t count, unsigned sets),
    (handle, nodes, count, sets)) {
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    REQUIRE(stream->capture, ILLEGAL_STATE);
    const std::vector<Node *> given(nodes, nodes + count);
    for (Node *node : given)
        REQUIRE(node && node->graph == stream->capture->graph.get(), INVALID_VALUE);
    if (sets)
        stream->frontier.clear();
    extend_frontier(*stream, given);
    return OK;
}
