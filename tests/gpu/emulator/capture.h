/* Graphs, and their capture from streams. */
#ifndef ALLFOLD_TESTS_GPU_EMULATOR_CAPTURE_H
#define ALLFOLD_TESTS_GPU_EMULATOR_CAPTURE_H

#include "streams.h"

struct Graph;
struct Lifetime;

struct Node {
    Graph *graph = nullptr;
    std::vector<Node *> after;
    Work work;
    Ref<Event> records, awaits;
};

struct Graph {
    std::vector<Ref<Node>> nodes;
    std::vector<Ref<Lifetime>> objects;
};

Node *graph_add(Graph &graph, const std::vector<Node *> &after);

struct Capture {
    uint64_t id = 0;
    int mode = 0;
    pthread_t thread{};
    Ref<Graph> graph;                 /* null once it has ended */
    std::vector<Ref<Stream>> streams; /* the first began it */
    bool is_spoilt = false;
};

/* Adds a node at the end of a capturing stream. */
Node *capture_node(Stream &stream);
/* Makes a stream follow an event that was recorded in a capture. */
Result capture_join(const Ref<Stream> &stream, const Event &event);
/* Invalidates it, and returns `why`. */
Result capture_spoil(Capture &capture, Result why);

/* Each invalidates the captures that forbid what the caller is about to do: to use a stream, to
 * make a call that the capture modes govern, or to wait for a whole context. */
Result capture_check_stream(const Stream &stream);
Result capture_check_unsafe();
Result capture_forbid_in(const Context *context);

#endif
