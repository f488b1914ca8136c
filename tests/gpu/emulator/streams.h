/* Streams and events. */
#ifndef ALLFOLD_TESTS_GPU_EMULATOR_STREAMS_H
#define ALLFOLD_TESTS_GPU_EMULATOR_STREAMS_H

#include "tasks.h"

struct Capture;
struct Node;

struct Stream {
    Context *context = nullptr;
    uint64_t id = 0;
    bool is_blocking = false; /* keeps in order with the legacy stream */
    Ref<Task> last;
    Ref<Capture> capture;
    std::vector<Node *> frontier; /* what the next captured node follows */
};

struct Event {
    Context *context = nullptr;
    bool is_timed = false;
    Ref<Task> last;
    Ref<Capture> capture; /* if it was last recorded in one, at `frontier` */
    std::vector<Node *> frontier;
};

Ref<Stream> stream_new(Context *context, bool is_blocking);
/* Forgets the streams and events of a context that ends. */
void streams_drop(Context *context);

Result stream_find(Stream *handle, Ref<Stream> *stream);
/* The same, once it can take work. */
Result stream_open(Stream *handle, Ref<Stream> *stream);

/* What the next task of a stream must follow. */
Tasks stream_predecessors(const Stream &stream);
/* Queues or captures it. */
void stream_add(Stream &stream, Work work);
Result stream_finish(Stream &stream);

#endif
