/* Moves one link's messages of one run between the wharf and a transport. */
#include "exec/gpu/proxy/pump.h"

#include "control/watch/mismatch.h"

/* A link does not tell the length of a message, so that takes the top of the signature's count. */
enum { COUNT_BITS = 43 };

_Static_assert(LINK_MOST_BYTES < (int)IN_DEPOT && IN_DEPOT < 1 << (64 - COUNT_BITS),
               "a length and its flag fit above the count");

#define COUNT_MASK ((UINT64_C(1) << COUNT_BITS) - 1)

/* A peer has acknowledged all but so many of a link's messages, or it would have no credit. */
enum { MOST_LENT = 4 };

/* Where a message lies in the wharf. */
typedef struct berth {
    cell *sent, *taken;
    uint64_t number; /* in its channel */
    char *slot;
} berth;

static berth find_berth(const pump *self, const voyage *of, uint64_t index) {
    const proxy_link *link = &self->link;
    uint64_t tile = index / link->per_tile, channel = tile % (uint64_t)of->channels;
    uint64_t number = tile / (uint64_t)of->channels * link->per_tile + index % link->per_tile;
    size_t offset = (channel * LINK_SLOTS + number % LINK_SLOTS) * of->slot_bytes;
    return (berth){link->sent + channel, link->taken + channel, number,
                   offset ? link->slots + offset : link->slots};
}

/* These pair with the kernel's releases and acquires of the marks. */
static bool has_counted(const cell *news, const voyage *of, uint64_t messages) {
    return mark_has(__atomic_load_n(&news->mark, __ATOMIC_ACQUIRE), of->run, messages);
}

static void count_to(cell *news, const voyage *of, uint64_t messages) {
    __atomic_store_n(&news->mark, mark_make(of->run, messages), __ATOMIC_RELEASE);
}

static bool has_private_counts(const voyage *of) {
    return collective_rows[of->call.collective].counts == COUNTS_PRIVATE;
}

/* The bits of the count that make way for the length go into the digest. */
static signature make_label(const pump *self, const voyage *of, uint64_t bytes) {
    signature label = of->call;
    uint64_t count = has_private_counts(of) ? self->link.count : label.count;
    label.count = (count & COUNT_MASK) | bytes << COUNT_BITS;
    label.digest ^= (uint32_t)(count >> COUNT_BITS);
    return label;
}

allfold_status pump_open(pump *self, const voyage *of, const proxy_link *link) {
    *self = (pump){.link = *link, .total = link->tiles * link->per_tile};
    int id = link->id < PLAN_LANES ? link->id : link->id - PLAN_LANES + LINK_FIRST_BROADCAST;
    if (of->depot)
        TRY(depot_open_links(self, of));
    return transports_link(of->links, link->peer, id, link->outgoing, &self->end);
}

/* ---- Sending ---- */

/* The network is lent the slot. What a peer has not acknowledged by now is copied. */
static void free_slots(pump *self, const voyage *of, uint64_t kept, bool *moved) {
    for (; self->freed + kept < self->moved; self->freed++) {
        berth at = find_berth(self, of, self->freed);
        uint32_t bytes = at.sent->bytes[at.number % LINK_SLOTS];
        if (bytes & IN_DEPOT ? !depot_has_delivered(self, of, at.slot, bytes - IN_DEPOT)
                             : self->end->network && of->slot_bytes > 0 &&
                                   !transports_recall(of->links, at.slot, of->slot_bytes))
            return;
        count_to(at.taken, of, at.number + 1);
        *moved = true;
    }
}

/* The length of a message without its flag, which only a rank with a depot knows. */
static uint32_t length_of(const voyage *of, uint32_t bytes) {
    return of->depot ? bytes & ~(uint32_t)IN_DEPOT : bytes;
}

static allfold_status send_next(pump *self, const voyage *of) {
    berth at = find_berth(self, of, self->moved);
    if (!has_counted(at.sent, of, at.number + 1))
        return ALLFOLD_OK;
    uint32_t bytes = at.sent->bytes[at.number % LINK_SLOTS];
    if (length_of(of, bytes) > of->slot_bytes)
        return error_set(ALLFOLD_ERR_CUDA, "its kernel put %u bytes for rank %d in a slot of %zu",
                         bytes, self->link.peer, of->slot_bytes);
    signature label = make_label(self, of, bytes);
    if (bytes & IN_DEPOT) {
        self->moved += depot_send(self, of, &label, at.slot);
        return ALLFOLD_OK;
    }
    void *room = link_reserve(self->end, bytes);
    if (!room)
        return ALLFOLD_OK;
    bool lends = self->end->network && bytes > BOX_SMALL_BYTES;
    if (!lends && bytes > 0)
        memcpy(room, at.slot, bytes);
    link_commit(self->end, &label, bytes, lends ? at.slot : NULL);
    self->moved++;
    return ALLFOLD_OK;
}

/* Slots stay lent only while the link is moving, since the kernel may be waiting for one. */
static allfold_status advance_outgoing(pump *self, const voyage *of, bool *moved) {
    uint64_t before = self->moved;
    if (self->moved < self->total)
        TRY(send_next(self, of));
    *moved |= self->moved > before;
    free_slots(self, of, self->moved > before && self->end->network ? MOST_LENT : 0, moved);
    return ALLFOLD_OK;
}

/* ---- Receiving ---- */

static allfold_status tell_misfit(const pump *self, const voyage *of, uint64_t sent) {
    const char *type = allfold_dtype_name((allfold_dtype)of->call.dtype);
    text title = {0};
    mismatch_add_title(&title, &of->call);
    return error_set(ALLFOLD_ERR_MISMATCH,
                     "%s: rank %d sends %llu x %s, and rank %d expects %llu x %s", title.chars,
                     self->link.peer, (unsigned long long)sent, type, of->links->rank,
                     (unsigned long long)self->link.count, type);
}

static allfold_status tell_stray(pump *self, const voyage *of, signature theirs) {
    signature recounted = theirs, label = make_label(self, of, 0);
    theirs.count &= COUNT_MASK;
    recounted.count = label.count;
    if (has_private_counts(of) && signature_equal(&recounted, &label))
        return tell_misfit(self, of, theirs.count);
    text mine = {0}, other = {0};
    mismatch_add_call(&mine, &of->call);
    mismatch_add_call(&other, &theirs);
    self->is_disputed = theirs.sequence == of->call.sequence;
    return error_set(ALLFOLD_ERR_MISMATCH, "rank %d is in %s, and rank %d sent data of %s%s",
                     of->links->rank, mine.chars, self->link.peer, other.chars,
                     self->is_disputed ? ", with other arguments"
                                       : "; all ranks must run calls and graphs in one order");
}

allfold_status pump_check_length(const pump *self, const link_end *from, size_t bytes) {
    if (link_has_brought(from, bytes))
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_MISMATCH, "rank %d sent %zu bytes in a message of %zu",
                     self->link.peer, from->peeked, bytes);
}

static allfold_status check_arrival(pump *self, const voyage *of, const signature *theirs,
                                    uint32_t *bytes) {
    *bytes = (uint32_t)(theirs->count >> COUNT_BITS);
    signature label = make_label(self, of, *bytes);
    if (!signature_equal(theirs, &label))
        return tell_stray(self, of, *theirs);
    TRY(pump_check_length(self, self->end,
                          of->depot && *bytes & IN_DEPOT ? sizeof(waybill) : *bytes));
    if (length_of(of, *bytes) > of->slot_bytes)
        return error_set(ALLFOLD_ERR_MISMATCH,
                         "rank %d sent %u bytes at once, and rank %d has "
                         "room for %zu",
                         self->link.peer, *bytes, of->links->rank, of->slot_bytes);
    return ALLFOLD_OK;
}

/* Most messages are as long as the one before, and can land in their slot. */
static void expect_like_last(pump *self, const voyage *of, char *slot) {
    if (!self->end->network || self->last_bytes <= BOX_SMALL_BYTES || self->last_bytes & IN_DEPOT)
        return;
    signature label = make_label(self, of, self->last_bytes);
    self->end->network->expect(self->end, &label, slot, self->last_bytes);
}

static allfold_status take_next(pump *self, const voyage *of, bool *moved) {
    berth at = find_berth(self, of, self->moved);
    if (at.number >= LINK_SLOTS && !has_counted(at.taken, of, at.number + 1 - LINK_SLOTS))
        return ALLFOLD_OK;
    const void *data = NULL;
    expect_like_last(self, of, at.slot);
    const signature *theirs = link_peek(self->end, &data);
    if (!theirs)
        return ALLFOLD_OK;
    TRY(check_arrival(self, of, theirs, &self->last_bytes));
    arrival *coming = &self->arrivals[self->moved++ % MOST_ARRIVALS];
    coming->stage = ARRIVAL_ON_WHARF;
    coming->bytes = length_of(of, self->last_bytes);
    if (self->last_bytes & IN_DEPOT)
        depot_begin_fetch(coming, of, data, at.slot);
    else if (coming->bytes > 0 && data != at.slot)
        memcpy(at.slot, data, coming->bytes);
    link_release(self->end);
    *moved = true;
    return ALLFOLD_OK;
}

/* Tells the kernel of the oldest arrival, if its data is there. */
static allfold_status hand_over(pump *self, const voyage *of) {
    berth at = find_berth(self, of, self->freed);
    arrival *oldest = &self->arrivals[self->freed % MOST_ARRIVALS];
    TRY(depot_settle(self, oldest, at.slot));
    if (oldest->stage > ARRIVAL_IN_DEPOT)
        return ALLFOLD_OK;
    at.sent->bytes[at.number % LINK_SLOTS] =
        oldest->bytes + (oldest->stage == ARRIVAL_IN_DEPOT ? IN_DEPOT : 0);
    if (at.number == 0)
        at.sent->count = self->link.count;
    count_to(at.sent, of, at.number + 1);
    self->freed++;
    return ALLFOLD_OK;
}

static allfold_status advance_incoming(pump *self, const voyage *of, bool *moved) {
    if (self->moved < MIN(self->total, self->freed + MOST_ARRIVALS))
        TRY(take_next(self, of, moved));
    for (uint64_t index = self->freed; index < self->moved; index++)
        if (self->arrivals[index % MOST_ARRIVALS].stage == ARRIVAL_FETCHING)
            depot_advance_fetch(self, &self->arrivals[index % MOST_ARRIVALS], of);
    for (uint64_t index = self->freed; index < self->moved && index == self->freed; index++) {
        TRY(hand_over(self, of));
        *moved |= self->freed > index;
    }
    return ALLFOLD_OK;
}

allfold_status pump_advance(pump *self, const voyage *of, bool *moved) {
    if (pump_is_done(self))
        return ALLFOLD_OK;
    return self->link.outgoing ? advance_outgoing(self, of, moved)
                               : advance_incoming(self, of, moved);
}
