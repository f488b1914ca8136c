/* The tallies of the process. */
#include "control/status/tally.h"

#include "control/loop.h"

static tally *first;

/* Of events, and of tallies that have been closed. */
static _Atomic uint64_t common[TALLY_SLOTS];

void tally_open(tally *self) {
    loop_lock();
    self->next = first;
    self->link = &first;
    if (first)
        first->link = &self->next;
    first = self;
    loop_unlock();
}

void tally_close(tally *self) {
    loop_lock();
    *self->link = self->next;
    if (self->next)
        self->next->link = self->link;
    for (int slot = 0; slot < TALLY_SLOTS; slot++)
        common[slot] += self->of[slot];
    loop_unlock();
}

void tally_sum(uint64_t sums[TALLY_SLOTS]) {
    loop_lock();
    for (int slot = 0; slot < TALLY_SLOTS; slot++)
        sums[slot] = common[slot];
    for (const tally *each = first; each; each = each->next)
        for (int slot = 0; slot < TALLY_SLOTS; slot++)
            sums[slot] += atomic_load_explicit(&each->of[slot], memory_order_relaxed);
    loop_unlock();
}

void tally_event(tally_slot slot) {
    common[slot]++;
}
