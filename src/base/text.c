/* Builds sentences in a bounded buffer. */
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/util.h"

void text_add(text *out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(out->chars + out->length, sizeof out->chars - out->length, format, arguments);
    va_end(arguments);
    out->length += strlen(out->chars + out->length);
}

void text_add_ranks(text *out, const bool *chosen, int size) {
    enum { MOST_RUNS = 12, SHORTEST_RANGE = 5 };
    int left = 0, runs = 0;
    for (int rank = 0; rank < size; rank++)
        left += chosen[rank];
    text_add(out, left == 1 ? "rank " : "ranks ");
    for (int first = 0; first < size && runs < MOST_RUNS; first++) {
        int end = first;
        while (end < size && chosen[end])
            end++;
        if (end == first)
            continue;
        text_add(out, "%s%d", runs++ ? "," : "", first);
        left--;
        if (end - first >= SHORTEST_RANGE) {
            text_add(out, "-%d", end - 1);
            left -= end - 1 - first;
            first = end;
        }
    }
    if (left > 0)
        text_add(out, " and %d more", left);
}

uint64_t text_hash(const char *string) {
    uint64_t hash = 0;
    for (; *string; string++)
        hash = hash_mix(hash ^ (unsigned char)*string);
    return hash;
}
