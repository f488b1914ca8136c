/* Decides which lanes may move. A lane that cannot waits on one queue or on its rank's other lanes,
 * and is looked at again only when that has changed. */
#include "plan/walk.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum { NO_MESSAGE = 0 };

typedef struct message {
    uint32_t next;
    uint32_t unread;
    int step_chunks; /* of its sender */
    uint64_t payload[];
} message;

static size_t message_bytes(const walk *self) {
    return sizeof(message) + round_up(self->rules.payload_bytes, sizeof(uint64_t));
}

static message *message_at(const walk *self, uint32_t number) {
    return (message *)(void *)(self->messages + (number - 1) * message_bytes(self));
}

/* A lane that has moved goes on while it can, and others queue up, so that each finds much to do
 * while its steps are cached. */
static void make_ready(walk *self, int thread, bool in_front) {
    int room = self->size * PLAN_LANES, at = self->first_ready + self->ready_count++;
    if (in_front)
        at = self->first_ready = (self->first_ready ? self->first_ready : room) - 1;
    self->ready[at < room ? at : at - room] = thread;
}

void walk_start(walk *self, const walk_rules *rules) {
    self->rules = *rules;
    self->first_ready = self->ready_count = self->started = 0;
    self->message_count = self->message_room = self->free_message = 0;
    for (walk_queue *queue = self->queues; queue < self->queues + self->queue_count; queue++) {
        queue->sent = queue->freed = queue->taken = 0;
        queue->waiters = -1;
    }
    for (walk_rank *state = self->ranks; state < self->ranks + self->size; state++) {
        cursors_start(state->lanes, state->plan, rules->tiles);
        state->held = 0;
        memset(state->checked, 0, sizeof state->checked);
    }
}

static inline void find_move(const walk *self, int thread, move *found) {
    int rank = thread / PLAN_LANES, lane = thread % PLAN_LANES;
    const walk_rank *state = &self->ranks[rank];
    const walk_step *at = &state->steps[cursor_step(state->lanes, state->plan, lane)];
    const step whole = {.chunks = walk_step_chunks(at)};
    found->thread = thread;
    found->rank = rank;
    found->lane = lane;
    found->at = state->lanes[lane];
    found->chunks = cursor_move_chunks(&state->lanes[lane], &whole, self->rules.bundle);
    found->step = at;
    found->ports = state->ports + at->first_port;
    found->end = state->ports + at[1].first_port;
}

move walk_move(const walk *self, int thread) {
    move found;
    find_move(self, thread, &found);
    return found;
}

static bool is_free(const walk_rank *state, const move *next) {
    if (next->step->wait >= 0)
        return cursor_is_free(state->lanes, &state->waits[next->step->wait]);
    return next->at.tile < next->at.window ||
           cursor_is_free(state->lanes, &(step){.lane = next->lane});
}

/* The queue that keeps the port from moving, or NULL. */
static walk_queue *find_obstacle(const walk *self, const walk_port *port) {
    if (!port->link)
        return NULL;
    walk_queue *queue = &self->queues[port->index], *source = &self->queues[queue->source];
    if (!port->written)
        return queue->taken == source->sent ? source : NULL;
    const int *groups = self->fabric->memory_groups;
    uint32_t capacity = walk_is_service(self, MAX(queue->from, queue->to))
                            ? self->rules.depth
                            : self->rules.capacity[groups[queue->from] != groups[queue->to]];
    walk_queue *credit = &self->queues[queue->credit];
    return queue->sent - credit->freed >= capacity ? credit : NULL;
}

static bool can_move(walk *self, const move *next) {
    walk_rank *state = &self->ranks[next->rank];
    if (!is_free(state, next)) {
        state->held |= 1U << next->lane;
        return false;
    }
    for (uint32_t *at = &state->checked[next->lane]; next->ports + *at < next->end; ++*at) {
        walk_queue *obstacle = find_obstacle(self, next->ports + *at);
        if (obstacle) {
            state->next_waiter[next->lane] = obstacle->waiters;
            obstacle->waiters = next->thread;
            return false;
        }
    }
    return true;
}

/* Lanes start only when no other can move, so that few are under way at once. */
static bool start_lane(walk *self) {
    while (self->started < self->size * PLAN_LANES) {
        int rank = self->started % self->size, lane = self->started / self->size;
        self->started++;
        if (self->ranks[rank].plan->lane_length[lane] > 0) {
            make_ready(self, rank * PLAN_LANES + lane, false);
            return true;
        }
    }
    return false;
}

bool walk_next(walk *self, move *next) {
    while (self->ready_count > 0 || start_lane(self)) {
        find_move(self, self->ready[self->first_ready++], next);
        self->ready_count--;
        if (self->first_ready == self->size * PLAN_LANES)
            self->first_ready = 0;
        if (can_move(self, next))
            return true;
    }
    return false;
}

static void wake(walk *self, walk_queue *queue) {
    while (queue->waiters >= 0) {
        int thread = queue->waiters;
        make_ready(self, thread, false);
        queue->waiters = self->ranks[thread / PLAN_LANES].next_waiter[thread % PLAN_LANES];
    }
}

static message *next_unread(const walk *self, const walk_queue *queue) {
    const walk_queue *source = &self->queues[queue->source];
    message *found = message_at(self, source->oldest);
    for (uint32_t i = source->freed; i != queue->taken; i++)
        found = message_at(self, found->next);
    return found;
}

void *walk_peek(const walk *self, const walk_port *port) {
    return next_unread(self, &self->queues[port->index])->payload;
}

static uint32_t new_message(walk *self) {
    uint32_t number = self->free_message;
    if (number != NO_MESSAGE) {
        self->free_message = message_at(self, number)->next;
        return number;
    }
    if (self->message_count == self->message_room) {
        uint32_t room = MAX(2 * self->message_room, 64);
        char *grown = realloc(self->messages, room * message_bytes(self));
        if (!grown)
            return NO_MESSAGE;
        self->messages = grown;
        self->message_room = room;
    }
    return ++self->message_count;
}

void *walk_post(walk *self, const move *now, const walk_port *port) {
    walk_queue *queue = &self->queues[port->index];
    uint32_t number = new_message(self);
    if (number == NO_MESSAGE)
        return NULL;
    message *made = message_at(self, number);
    made->unread = queue->readers;
    made->step_chunks = walk_step_chunks(now->step);
    *(queue->sent++ == queue->freed ? &queue->oldest : &message_at(self, queue->newest)->next) =
        number;
    queue->newest = number;
    wake(self, queue);
    return made->payload;
}

static allfold_status release(walk *self, const move *done, const walk_port *port) {
    walk_queue *queue = &self->queues[port->index], *source = &self->queues[queue->source];
    message *taken = next_unread(self, queue);
    if (taken->step_chunks != walk_step_chunks(done->step))
        return walk_flaw("step %d in lane %d of rank %d lists %d chunks, and the step of rank %d "
                         "that sends to it lists %d",
                         done->at.position, done->lane, done->rank, walk_step_chunks(done->step),
                         port->rank, taken->step_chunks);
    queue->taken++;
    if (--taken->unread > 0)
        return ALLFOLD_OK;
    uint32_t number = source->oldest;
    source->oldest = taken->next;
    source->freed++;
    taken->next = self->free_message;
    self->free_message = number;
    wake(self, source);
    return ALLFOLD_OK;
}

allfold_status walk_finish(walk *self, const move *done) {
    walk_rank *state = &self->ranks[done->rank];
    cursor *at = &state->lanes[done->lane];
    for (const walk_port *port = done->ports; port < done->end; port++)
        if (port->link && !port->written)
            TRY(release(self, done, port));
    const step whole = {.lane = done->lane, .chunks = walk_step_chunks(done->step)};
    cursor_advance(at, state->plan, &whole, self->rules.bundle);
    state->checked[done->lane] = 0;
    for (; at->chunk == 0 && state->held; state->held &= state->held - 1)
        make_ready(self, done->rank * PLAN_LANES + __builtin_ctz(state->held), false);
    if (at->tile < self->rules.tiles)
        make_ready(self, done->thread, true);
    return ALLFOLD_OK;
}

/* One tile is enough. A move that can run stays able to, so the outcome does not depend on timing;
 * and a tile that ends with empty queues leaves all as the next one needs it. */
allfold_status walk_run(walk *self, int bundle, size_t payload_bytes,
                        allfold_status (*perform)(void *context, const move *now), void *context) {
    walk_start(self, &(walk_rules){1, bundle, {WALK_CAPACITY, WALK_CAPACITY}, payload_bytes, 1});
    for (move now; walk_next(self, &now);) {
        TRY(perform(context, &now));
        TRY(walk_finish(self, &now));
    }
    return walk_check_end(self);
}
