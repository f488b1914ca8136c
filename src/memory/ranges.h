/* A set of address ranges that may overlap and repeat. */
#ifndef ALLFOLD_MEMORY_RANGES_H
#define ALLFOLD_MEMORY_RANGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Start from {0}. */
typedef struct range_set {
    struct listed_range *of;
    size_t count, room;
} range_set;

/* Returns false if memory has run out. */
bool ranges_add(range_set *self, uint64_t start, uint64_t end);

/* Removes the shortest range that begins at `start`, and gives its end. */
bool ranges_remove(range_set *self, uint64_t start, uint64_t *end);

/* Whether the ranges together have all of these addresses, or any. There is at least one. */
bool ranges_cover(const range_set *self, uint64_t start, uint64_t end);
bool ranges_touch(const range_set *self, uint64_t start, uint64_t end);

#endif
