/* A set of address ranges that may overlap and repeat: an array in the order of their starts. */
#include "memory/ranges.h"

#include <stdlib.h>
#include <string.h>

#include "base/util.h"

/* Of those with one start, the shortest is the last. */
typedef struct listed_range {
    uint64_t start, end;
    uint64_t reach; /* the highest end of this range and all before it */
} listed_range;

/* How many start at or below an address. */
static size_t count_to(const range_set *self, uint64_t at) {
    size_t low = 0, high = self->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (self->of[middle].start <= at)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static uint64_t reach_of(const range_set *self, size_t count) {
    return count ? self->of[count - 1].reach : 0;
}

/* Past a change, a reach that is right already has only right ones after it. */
static void mend_reaches(range_set *self, size_t changed) {
    for (size_t i = changed; i < self->count; i++) {
        uint64_t reach = MAX(reach_of(self, i), self->of[i].end);
        if (i > changed && reach == self->of[i].reach)
            break;
        self->of[i].reach = reach;
    }
}

bool ranges_add(range_set *self, uint64_t start, uint64_t end) {
    if (self->count == self->room) {
        size_t room = 2 * self->room + 64;
        listed_range *larger = realloc(self->of, room * sizeof *larger);
        if (!larger)
            return false;
        self->of = larger;
        self->room = room;
    }
    size_t at = count_to(self, start);
    while (at > 0 && self->of[at - 1].start == start && self->of[at - 1].end < end)
        at--;
    memmove(&self->of[at + 1], &self->of[at], (self->count++ - at) * sizeof *self->of);
    self->of[at] = (listed_range){.start = start, .end = end};
    mend_reaches(self, at);
    return true;
}

bool ranges_remove(range_set *self, uint64_t start, uint64_t *end) {
    size_t after = count_to(self, start);
    if (after == 0 || self->of[after - 1].start != start)
        return false;
    *end = self->of[after - 1].end;
    memmove(&self->of[after - 1], &self->of[after], (self->count-- - after) * sizeof *self->of);
    mend_reaches(self, after - 1);
    return true;
}

bool ranges_cover(const range_set *self, uint64_t start, uint64_t end) {
    while (start < end) {
        uint64_t reach = reach_of(self, count_to(self, start));
        if (reach <= start)
            return false;
        start = reach;
    }
    return true;
}

bool ranges_touch(const range_set *self, uint64_t start, uint64_t end) {
    return reach_of(self, count_to(self, end - 1)) > start;
}
