/* The parts of a box that are not on the path of a tiny message. */
#include "transport/shm/box.h"

#include <sys/mman.h>

#include "base/clock.h"
#include "reduce/reduce.h"

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

enum {
    CACHE_SETS_BYTES = 4096,
    STAGGER_BYTES = 256, /* between writers, so that their boxes fall into different cache sets */
    RING_BYTES = 4 * BOX_SLOT_BYTES,
    LONGEST_LAP_BYTES = 2 << 20,
    PROBE_BYTES = 4096,
    PROBE_INTERVAL_BYTES = 2 << 20,
};

static size_t header_bytes(int counters) {
    return round_up(sizeof(box) + (size_t)counters * sizeof(box_counter), CACHE_SETS_BYTES);
}

_Static_assert((int)BOX_SLOT_BYTES <= (int)TRADE_SLOT_BYTES,
               "any message fits a slot of the trade");

size_t box_bytes(int counters) {
    return header_bytes(counters) + CACHE_SETS_BYTES + RING_BYTES;
}

/* How much memory a rank goes through before it comes back to a slot. On an EPYC, writing a line
 * that is still in a reader's L2 doubles the time of a call of 64 KiB. On a Xeon, leaving L2 costs
 * up to half as much again. */
static size_t find_lap_bytes(void) {
    return cpu_is_amd() ? LONGEST_LAP_BYTES : 0;
}

static size_t slot_bytes(size_t bytes) {
    return round_up(bytes, (size_t)2 * PROBE_BYTES);
}

size_t box_resident_bytes(int ranks, size_t bytes) {
    size_t lap = MAX(LONGEST_LAP_BYTES / (size_t)ranks, 4 * slot_bytes(bytes));
    return header_bytes(ranks) + (bytes > BOX_SMALL_BYTES ? MIN(lap, RING_BYTES) : 0);
}

size_t box_traded_bytes(size_t bytes) {
    return bytes > BOX_INLINE_BYTES ? TRADE_SLOTS / 2 * slot_bytes(bytes) : 0;
}

box_end box_open(void *memory, int counters, int counter, int writer, int ranks) {
    size_t shift = (size_t)writer * STAGGER_BYTES % CACHE_SETS_BYTES;
    return (box_end){.shared = (box *)((char *)memory + shift),
                     .shift = (uint32_t)shift,
                     .counter = counter,
                     .counters = counters,
                     .ring = (uint32_t)header_bytes(counters),
                     .lap = (uint32_t)(find_lap_bytes() / (size_t)ranks),
                     .until_probe = PROBE_INTERVAL_BYTES};
}

bool box_refresh(box_end *self, uint32_t most) {
    uint32_t behind = 0;
    for (int i = 0; i < self->counters; i++) {
        if (i == self->counter)
            continue;
        uint32_t released =
            atomic_load_explicit(&self->shared->counters[i].released, memory_order_acquire);
        if (self->next - released > behind) {
            behind = self->next - released;
            self->slowest = i;
        }
    }
    self->released = self->next - behind;
    return behind <= most;
}

box_range box_find_unread(box_end *self) {
    box_range all = {0, 0};
    box_refresh(self, 0);
    for (uint32_t age = 1; age <= MIN(self->next - self->released, BOX_CELLS); age++) {
        box_range slot = self->slots[(self->next - age) % BOX_CELLS];
        if (slot.end > 0)
            all = (box_range){all.end > 0 ? MIN(all.first, slot.first) : slot.first,
                              MAX(all.end, slot.end)};
    }
    return (box_range){self->ring + all.first, self->ring + all.end};
}

unsigned box_find_unread_trades(box_end *self) {
    unsigned unread = 0;
    box_refresh(self, 0);
    for (uint32_t age = 1; age <= MIN(self->next - self->released, BOX_CELLS); age++) {
        uint32_t offset = self->shared->cells[(self->next - age) % BOX_CELLS].offset;
        if (offset >= BOX_TRADED)
            unread |= 1U << (offset - BOX_TRADED);
    }
    return unread;
}

/* Takes the pages for a whole round of messages in one call, and lets a reader map many in one
 * fault. Otherwise each of a link's first messages would fault on both sides, which in a virtual
 * machine takes far longer than the call. An older kernel refuses, and nothing is lost. */
static void populate(void *base, size_t first, size_t end) {
    char *start = (char *)base + first;
    size_t before = (uintptr_t)start % CACHE_SETS_BYTES;
    madvise(start - before, before + end - first, MADV_POPULATE_WRITE);
}

/* Readers still cache the next area from its last use. Taking its lines back now, while this rank
 * waits for an answer anyway, spares the next message that round trip. */
static void turn_area(box_end *self, size_t bytes) {
    if (UNLIKELY(self->next_area == 0))
        populate(self->shared, 0, sizeof(box));
    const char *area = self->shared->areas[++self->next_area % BOX_CELLS];
    for (size_t at = 0; at < bytes; at += CACHE_LINE)
        cpu_prefetch_to_write(area + at);
}

static int64_t time_write(char *place, bool streamed) {
    static const char zeros[PROBE_BYTES];
    atomic_int fence = 0;
    reduce_args args = {.sources = (const void *[]){zeros},
                        .destinations = (void *[]){place},
                        .count = PROBE_BYTES,
                        .source_count = 1,
                        .destination_count = 1,
                        .streamed = streamed};
    int64_t start = clock_now();
    reduce_find_copy()(&args);
    atomic_exchange((volatile atomic_int *)&fence, 1);
    return clock_now() - start;
}

/* Where the reader has another last-level cache, as on another die of an EPYC, taking its lines
 * back is three to five times slower than writing past the cache; under a common one, it is twice
 * as quick. A virtual machine is not told which holds, and its cores move, so the writer tries both
 * now and then. That changes no result. So short a write understates the loss: on Zen 3 it
 * takes 1.3 times as long between dies. A Xeon's reader pays for the way through memory, so there
 * the writer must save much more. */
static void probe(box_end *self, char *slot) {
    int64_t cached = time_write(slot, false), streamed = time_write(slot + PROBE_BYTES, true);
    bool pays = cpu_is_amd() ? cached > streamed : 2 * cached > 5 * streamed;
    self->votes = pays ? MIN(self->votes + 1, 3) : MAX(self->votes - 1, 0);
    self->until_probe = PROBE_INTERVAL_BYTES;
}

/* A lap holds four messages or more. No slot overlaps the one before, so a link holds two. */
static box_range next_slot(const box_end *self, size_t bytes) {
    uint32_t length = (uint32_t)slot_bytes(bytes), first = self->last.end;
    if (first + length > MAX(self->lap, 4 * length) && length <= self->last.first)
        first = 0;
    return (box_range){first, first + length};
}

static void *reserve_in_ring(box_end *self, size_t bytes) {
    box_range slot = next_slot(self, bytes);
    for (uint32_t age = 1; age <= self->next - self->released; age++) {
        const box_range *older = &self->slots[(self->next - age) % BOX_CELLS];
        if (older->first < slot.end && slot.first < older->end && !box_refresh(self, age - 1))
            return NULL;
    }
    if (UNLIKELY(slot.end > self->populated)) {
        uint32_t end = MAX(slot.end, MIN(MAX(self->lap, 4 * (slot.end - slot.first)), RING_BYTES));
        populate(self->shared, self->ring + self->populated, self->ring + end);
        self->populated = end;
    }
    self->slots[self->next % BOX_CELLS] = slot;
    self->reserved = self->ring + slot.first;
    char *data = (char *)self->shared + self->reserved;
    self->until_probe -= (int32_t)bytes;
    if (self->until_probe <= 0)
        probe(self, data);
    return data;
}

static void *reserve_in_trade(box_end *self, size_t bytes) {
    if (!self->taken)
        self->taken = BOX_TRADED + trade_take(self->trade);
    self->reserved = self->taken;
    char *data = trade_address(self->trade, self->taken - BOX_TRADED);
    uint32_t *populated = &self->trade->populated[self->taken - BOX_TRADED];
    if (UNLIKELY(bytes > *populated)) {
        populate(data, *populated, slot_bytes(bytes));
        *populated = (uint32_t)slot_bytes(bytes);
    }
    return data;
}

/* An EPYC takes back so few lines of an area while it waits anyway, which saves a seventh of a call
 * of 1 KiB. */
static bool is_worth_trading(size_t bytes) {
    return bytes > KIB || !cpu_is_amd();
}

void *box_reserve_apart(box_end *self, size_t bytes) {
    if (self->taken || (self->trade && self->trade->count > 0 && is_worth_trading(bytes)))
        return reserve_in_trade(self, bytes);
    if (bytes > BOX_SMALL_BYTES)
        return reserve_in_ring(self, bytes);
    char *data = self->shared->areas[self->next_area % BOX_CELLS];
    self->reserved = (uint32_t)(data - (char *)self->shared);
    return data;
}

void box_turn(box_end *self, size_t bytes) {
    if (self->taken)
        self->taken = 0;
    else if (bytes > BOX_SMALL_BYTES)
        self->last = self->slots[(self->next - 1) % BOX_CELLS];
    else
        turn_area(self, bytes);
}
