/* A thread that is the other end of the rings of peers which share no memory with this rank. It
 * passes their bytes on as host messages, and never calls the driver.
 *
 * It receives only what a kernel waits for, and a kernel waits until its sends have been passed on.
 * So nothing is pending between turns, and the mail delivers what a rank sent before it left. */
#include <sched.h>
#include <stdlib.h>

#include "base/thread.h"
#include "exec/gpu/messages/messenger.h"

#define YIELD_TIME (200 * MICROSECOND)
#define LONGEST_NAP MILLISECOND

struct relay {
    messenger *of;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t news;
    /* Under the lock: */
    uint32_t last_turn;
    bool has_turn; /* which may not have ended */
    int graphs;
    bool stops;
};

/* ---- Moving ---- */

static ring_head *head_of(const ring_area *area) {
    return area->pages->range.base;
}

static char *place_of(const pair *with, const ring_area *area, uint64_t position) {
    return (char *)(head_of(area) + 1) + position % pair_ring_bytes(with);
}

/* The vigil keeps the deadlines. */
static void post(const relay *self, const pair *with, message *work, void *buffer, size_t bytes) {
    *work = (message){.label = message_label(bytes, ALLFOLD_U8, 0),
                      .buffer = buffer,
                      .bytes = bytes,
                      .timeout = NEVER,
                      .peer = with->peer,
                      .receives = work == &with->in.head || work == &with->in.body};
    work->label.digest = TAG_RELAYED;
    engine_post(self->of->owner->comm.engine, work);
    engine_hand_over(self->of->owner->comm.engine);
}

/* After a failure it never has. */
static bool has_gone_well(const message *work) {
    return work->ended && work->status == ALLFOLD_OK;
}

/* Returns whether a piece has arrived, and tells the kernel so. */
static bool finish(const relay *self, haul *piece, uint64_t *counter) {
    if (!has_gone_well(&piece->head) || !has_gone_well(&piece->body))
        return false;
    piece->position += piece->bytes;
    piece->has_head = piece->has_body = false;
    word_write(counter, piece->position);
    messenger_ring(self->of);
    return true;
}

static bool move_out(const relay *self, pair *with) {
    haul *piece = &with->out;
    if (piece->has_body)
        return finish(self, piece, &head_of(&with->mine)->of[0].freed);
    size_t ring = pair_ring_bytes(with);
    uint64_t waiting = word_read(&head_of(&with->theirs)->of[0].written) - piece->position;
    if (waiting == 0)
        return false;
    piece->bytes = MIN(MIN(waiting, ring / 2), ring - piece->position % ring);
    post(self, with, &piece->head, &piece->bytes, sizeof piece->bytes);
    post(self, with, &piece->body, place_of(with, &with->theirs, piece->position), piece->bytes);
    return piece->has_head = piece->has_body = true;
}

static bool move_in(const relay *self, pair *with) {
    haul *piece = &with->in;
    if (piece->has_body)
        return finish(self, piece, &head_of(&with->mine)->of[0].written);
    if (!piece->has_head) {
        piece->has_head = word_read(&pair_get_page(with)->wanted) > piece->position;
        if (piece->has_head)
            post(self, with, &piece->head, &piece->bytes, sizeof piece->bytes);
        return piece->has_head;
    }
    size_t ring = pair_ring_bytes(with);
    uint64_t unread = piece->position - word_read(&head_of(&with->theirs)->of[0].freed);
    if (!has_gone_well(&piece->head) || piece->bytes > ring - unread)
        return false;
    /* Both rings wrap at the same place. A piece that does not is refused as a mismatch. */
    post(self, with, &piece->body, place_of(with, &with->mine, piece->position),
         MIN(piece->bytes, ring - piece->position % ring));
    return piece->has_body = true;
}

static bool move_all(const relay *self) {
    bool moved = false;
    for (pair *each = self->of->ready; each; each = each->next) {
        if (each->way != WAY_RELAYED)
            continue;
        moved |= move_out(self, each);
        moved |= move_in(self, each);
    }
    return moved;
}

/* It hears of graphs that are gone only in the rank's next call, which may never come. */
static bool is_wanted(const relay *self) {
    const gpu *owner = self->of->owner;
    return !watch_failed(owner->comm.watch) &&
           (self->has_turn || (self->graphs > 0 && owner->turns.graphs > 0));
}

/* Sleeps while no kernel can have work for it. Returns false when it is time to stop. */
static bool await_use(relay *self, int64_t *moved_at) {
    const gpu *owner = self->of->owner;
    pthread_mutex_lock(&self->lock);
    self->has_turn &= serial_before(word_read(&owner->seat->ended), self->last_turn);
    while (!self->stops && !is_wanted(self)) {
        pthread_cond_wait(&self->news, &self->lock);
        *moved_at = clock_now();
    }
    bool goes_on = !self->stops;
    pthread_mutex_unlock(&self->lock);
    return goes_on;
}

static void *serve(void *argument) {
    relay *self = argument;
    for (int64_t moved_at = clock_now(); await_use(self, &moved_at);) {
        int64_t now = clock_now();
        if (move_all(self))
            moved_at = now;
        else if (now - moved_at < YIELD_TIME)
            sched_yield();
        else
            clock_sleep(MIN((now - moved_at) / 16, LONGEST_NAP));
    }
    return NULL;
}

/* ---- Life ---- */

allfold_status relay_start(messenger *self) {
    if (self->relay)
        return ALLFOLD_OK;
    relay *made = malloc(sizeof *made);
    if (!made)
        return error_no_memory();
    *made =
        (relay){.of = self, .lock = PTHREAD_MUTEX_INITIALIZER, .news = PTHREAD_COND_INITIALIZER};
    engine_share(self->owner->comm.engine);
    allfold_status status = thread_start(&made->thread, "allfold-relay", serve, made);
    if (status == ALLFOLD_OK)
        self->relay = made;
    else
        free(made);
    return status;
}

typedef struct graph_use {
    keepsake kept;
    relay *of;
} graph_use;

static void forget_graph(keepsake *kept) {
    graph_use *use = CONTAINER_OF(kept, graph_use, kept);
    pthread_mutex_lock(&use->of->lock);
    use->of->graphs--;
    pthread_mutex_unlock(&use->of->lock);
    free(use);
}

allfold_status relay_expect(messenger *self, const turn *now) {
    relay *mover = self->relay;
    if (now->is_captured) {
        graph_use *use = malloc(sizeof *use);
        if (!use)
            return error_no_memory();
        *use = (graph_use){.kept.release = forget_graph, .of = mover};
        turn_keep(self->owner, now, &use->kept);
    }
    pthread_mutex_lock(&mover->lock);
    mover->graphs += now->is_captured;
    if (!now->is_captured) {
        mover->last_turn = now->number;
        mover->has_turn = true;
    }
    pthread_cond_signal(&mover->news);
    pthread_mutex_unlock(&mover->lock);
    return ALLFOLD_OK;
}

/* Something is left only after a failure, or of a graph that was launched too late. */
static void abandon(const gpu *owner, const message *work) {
    if (work->ended)
        return;
    watch_fail(owner->comm.watch,
               error_set(ALLFOLD_ERR_ABORTED, "the communicator was destroyed under a graph"));
    engine_await(owner->comm.engine, &work->ended);
}

static void abandon_haul(const gpu *owner, const haul *piece) {
    if (piece->has_head)
        abandon(owner, &piece->head);
    if (piece->has_body)
        abandon(owner, &piece->body);
}

void relay_stop(relay *self) {
    if (!self)
        return;
    pthread_mutex_lock(&self->lock);
    self->stops = true;
    pthread_cond_signal(&self->news);
    pthread_mutex_unlock(&self->lock);
    pthread_join(self->thread, NULL);
    for (const pair *each = self->of->ready; each; each = each->next) {
        abandon_haul(self->of->owner, &each->out);
        abandon_haul(self->of->owner, &each->in);
    }
}

void relay_destroy(relay *self) {
    free(self);
}
