/* Turns that are captured in CUDA graphs.
 *
 * The host does not see a graph's launches. So a graph waits for the rank's `order` event before
 * its first turn and records it after its last, which CUDA does in the order of the launches; and
 * while any graph lives, turns that are not captured do the same. */
#include <stdlib.h>

#include "exec/gpu/state.h"

enum { MOST_TIPS = 8 };

struct capture {
    uint64_t id;
    atomic_int *graphs;
    atomic_bool is_gone;
    keepsake *kept;
    cuda_node record;
    cuda_node tips[MOST_TIPS]; /* the last nodes of its newest turn */
    size_t tip_count;
    uint64_t stream_id;
    capture *next;
};

/* On a thread of the driver's, once the graph and its copies are gone and idle. The gpu lasts until
 * the second store. */
static void note_gone(void *found) {
    capture *self = found;
    --*self->graphs;
    self->is_gone = true;
}

static allfold_status tie_to_graph(capture *made, cuda_graph graph) {
    cuda_object object = NULL;
    cuda_result result = cuda.object_create(&object, made, note_gone, 1, CUDA_OBJECT_NO_SYNC);
    if (result != CUDA_OK) {
        note_gone(made);
    } else {
        result = cuda.graph_retain(graph, object, 1, CUDA_OBJECT_MOVE);
        if (result != CUDA_OK)
            cuda.object_release(object, 1);
    }
    return cuda_check(result, "tie a call to its graph");
}

/* Turns that were queued while no graph lived have not recorded the event. */
static allfold_status cover_pending(gpu *self) {
    if (self->turns.captures || word_read(&self->seat->ended) == self->turns.newest)
        return ALLFOLD_OK;
    batch ops;
    batch_begin(&ops, self->idle_stream);
    batch_wait_count(&ops, seat_address_of(self, ended), self->turns.newest);
    TRY(batch_flush(&ops));
    return cuda_check(cuda.event_record(self->turns.order, self->idle_stream, 0),
                      "record an event");
}

typedef struct frontier {
    cuda_graph graph;
    const cuda_node *nodes; /* on which the stream's next would depend */
    size_t count;
} frontier;

static allfold_status find_frontier(cuda_stream stream, frontier *found) {
    int state = 0;
    TRY(cuda_check(
        cuda.capture_info(stream, &state, NULL, &found->graph, &found->nodes, &found->count),
        "ask about the stream's capture"));
    return state == CUDA_CAPTURE_ACTIVE
               ? ALLFOLD_OK
               : error_set(ALLFOLD_ERR_CUDA, "the stream's capture has ended or failed");
}

static allfold_status add_capture(gpu *self, cuda_stream stream, uint64_t id, capture **found) {
    diary *turns = &self->turns;
    frontier now;
    TRY(find_frontier(stream, &now));
    TRY(cover_pending(self));
    capture *made = *found = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory();
    made->id = id;
    made->graphs = &turns->graphs;
    made->next = turns->captures;
    turns->captures = made;
    turns->capture_count++;
    turns->graphs++;
    TRY(tie_to_graph(made, now.graph));
    return cuda_check(cuda.stream_wait_event(stream, turns->order, CUDA_EVENT_EXTERNAL),
                      "make a graph wait for an event");
}

static bool is_among(cuda_node node, const frontier *now) {
    for (size_t i = 0; i < now->count; i++)
        if (now->nodes[i] == node)
            return true;
    return false;
}

/* On the stream of the turn before, the edges are there already. */
static allfold_status follow_tips(cuda_stream stream, uint64_t stream_id, capture *found) {
    frontier now;
    cuda_node missing[MOST_TIPS];
    size_t count = 0;
    if (stream_id == found->stream_id)
        return ALLFOLD_OK;
    TRY(find_frontier(stream, &now));
    for (size_t i = 0; i < found->tip_count; i++)
        if (!is_among(found->tips[i], &now))
            missing[count++] = found->tips[i];
    return cuda_check(count ? cuda.capture_depend(stream, missing, count, 0) : CUDA_OK,
                      "order the calls of a graph");
}

allfold_status capture_begin(gpu *self, cuda_stream stream, uint64_t stream_id, uint64_t id,
                             capture **found) {
    for (*found = self->turns.captures; *found && (*found)->id != id;)
        *found = (*found)->next;
    TRY(*found ? follow_tips(stream, stream_id, *found) : add_capture(self, stream, id, found));
    (*found)->stream_id = stream_id;
    return ALLFOLD_OK;
}

/* One node records the event, and moves behind each new turn. A graph of calls alone thus stays one
 * line, which is the quickest to launch. */
allfold_status capture_end(gpu *self, cuda_stream stream, capture *found) {
    frontier now;
    cuda_node records[MOST_TIPS];
    TRY(find_frontier(stream, &now));
    if (now.count == 0 || now.count > MOST_TIPS)
        return error_set(ALLFOLD_ERR_CUDA, "a captured call ends in %zu nodes", now.count);
    if (!found->record)
        TRY(cuda_check(cuda.graph_add_record(&found->record, now.graph, NULL, 0, self->turns.order),
                       "make a graph record an event"));
    for (size_t i = 0; i < MOST_TIPS; i++)
        records[i] = found->record;
    if (found->tip_count > 0)
        TRY(cuda_check(cuda.graph_remove_edges(now.graph, found->tips, records, found->tip_count),
                       "order the calls of a graph"));
    memcpy(found->tips, now.nodes, now.count * sizeof(cuda_node));
    found->tip_count = now.count;
    return cuda_check(cuda.graph_add_edges(now.graph, found->tips, records, found->tip_count),
                      "order the calls of a graph");
}

void capture_keep(capture *found, keepsake *kept) {
    kept->next = found->kept;
    found->kept = kept;
}

bool capture_reap(gpu *self) {
    diary *turns = &self->turns;
    for (capture **link = &turns->captures; *link && turns->capture_count > turns->graphs;) {
        capture *found = *link;
        if (!found->is_gone) {
            link = &found->next;
            continue;
        }
        for (keepsake *kept = found->kept, *next; kept; kept = next) {
            next = kept->next;
            kept->release(kept);
        }
        *link = found->next;
        turns->capture_count--;
        free(found);
    }
    return !turns->captures;
}

bool capture_is_busy(const gpu *self) {
    int mode = CUDA_CAPTURE_RELAXED;
    if (self->turns.graphs == 0 || !context_try_enter(&self->place.context))
        return false;
    cuda.swap_capture_mode(&mode);
    cuda_result result = cuda.event_query(self->turns.order);
    cuda.swap_capture_mode(&mode);
    context_leave();
    return result == CUDA_NOT_READY;
}
