/* Sends each different record once, with the set of all who said it. */
#include "control/overlay/news_set.h"

#include <stdlib.h>
#include <string.h>

#include "control/overlay/overlay.h"

/* It stands for the 32 ranks from 32 * index on. Empty ones do not travel. */
typedef struct block {
    uint32_t index, ranks;
} block;

enum { MOST_BLOCKS = 512 }; /* in one frame */

typedef struct score {
    const news_set *kind;
    const uint8_t *records;
} score;

static const uint8_t *record_of(const score *self, int rank) {
    return self->records + (size_t)rank * self->kind->bytes;
}

static int compare_words(const score *self, int a, int b) {
    size_t own = self->kind->own_bytes;
    return memcmp(record_of(self, a) + own, record_of(self, b) + own, self->kind->bytes - own);
}

static int compare(const void *left, const void *right, void *self) {
    int a = *(const int *)left, b = *(const int *)right, order = compare_words(self, a, b);
    return order ? order : a - b;
}

/* `ranks` rise, and all said the same. */
static void post_alike(job *self, const contact *to, const score *all, const int *ranks,
                       int count) {
    uint8_t out[LONGEST_RECORD + MOST_BLOCKS * sizeof(block)];
    for (int i = 0; i < count;) {
        size_t length = all->kind->bytes;
        memcpy(out, record_of(all, ranks[i++]), length);
        for (; i < count && length + sizeof(block) <= sizeof out; length += sizeof(block)) {
            block next = {.index = (uint32_t)ranks[i] / 32};
            for (; i < count && (uint32_t)ranks[i] / 32 == next.index; i++)
                next.ranks |= 1U << ranks[i] % 32;
            memcpy(out + length, &next, sizeof next);
        }
        news_post(self, to, all->kind->type, out, length);
    }
}

static int count_set(const uint32_t *set, int size) {
    int count = 0;
    for (int first = 0; first < size; first += 32)
        count += __builtin_popcount(set[first / 32]);
    return count;
}

void news_set_post(job *self, const contact *to, const news_set *kind, const void *records,
                   const uint32_t *set) {
    score all = {kind, records};
    int total = count_set(set, self->size), count = 0;
    /* Without memory, each travels alone. */
    int *ranks = total > 1 ? malloc(total * sizeof *ranks) : NULL;
    for (int first = 0; first < self->size; first += 32) {
        for (uint32_t left = set[first / 32]; left; left &= left - 1) {
            int rank = first + __builtin_ctz(left);
            if (ranks)
                ranks[count++] = rank;
            else
                post_alike(self, to, &all, &rank, 1);
        }
    }
    if (!ranks)
        return;
    qsort_r(ranks, (size_t)count, sizeof *ranks, compare, &all);
    for (int first = 0, end = 0; first < count; first = end) {
        while (end < count && compare_words(&all, ranks[first], ranks[end]) == 0)
            end++;
        post_alike(self, to, &all, ranks + first, end - first);
    }
    free(ranks);
}

bool news_set_read(const news_set *kind, const frame *got, int size, void *record, voices *who) {
    uint32_t rank;
    if (got->length < kind->bytes || (got->length - kind->bytes) % sizeof(block) != 0)
        return false;
    memcpy(record, got->bytes, kind->bytes);
    memcpy(&rank, got->bytes, sizeof rank);
    *who = (voices){{got->type, got->length - (uint32_t)kind->bytes, got->bytes + kind->bytes},
                    (uint32_t)size,
                    rank - rank % 32,
                    1U << rank % 32};
    return rank < (uint32_t)size;
}

int news_set_next(voices *who) {
    for (block next; who->ranks == 0 && who->rest.length > 0;) {
        memcpy(&next, who->rest.bytes, sizeof next);
        who->rest.bytes += sizeof next;
        who->rest.length -= sizeof next;
        who->first = 32 * MIN(next.index, MAX_RANKS / 32);
        who->ranks = next.ranks;
    }
    if (who->ranks == 0)
        return -1;
    uint32_t rank = who->first + (uint32_t)__builtin_ctz(who->ranks);
    who->ranks &= who->ranks - 1;
    return rank < who->size ? (int)rank : -1;
}
