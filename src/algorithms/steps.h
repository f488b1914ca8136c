/* The few kinds of step that the built-in algorithms are made of, on the public builder. */
#ifndef ALLFOLD_ALGORITHMS_STEPS_H
#define ALLFOLD_ALGORITHMS_STEPS_H

#include "allfold_algorithm.h"

#define SERVES(name) COLLECTIVE_BIT(ALLFOLD_##name)
#define SERVES_ROOTED (SERVES(BROADCAST) | SERVES(REDUCE) | SERVES(GATHER) | SERVES(SCATTER))
#define SERVES_SCANS (SERVES(SCAN) | SERVES(EXSCAN))

enum { NO_STEP = -1 };

/* `run` chunks from `first` on. With a stride, so many again at every stride, up to `end`. */
typedef struct chunk_set {
    int first, run, stride, end;
} chunk_set;

/* Where this rank keeps values: chunk c is at c + shift. No step may change the form of a value
 * where it lies, since forms differ in width. */
typedef struct store {
    allfold_buffer buffer;
    allfold_form form;
    int shift;
} store;

#define IN_INPUT ((store){ALLFOLD_BUFFER_INPUT, ALLFOLD_FORM_INPUT, 0})
#define IN_OUTPUT ((store){ALLFOLD_BUFFER_OUTPUT, ALLFOLD_FORM_FINAL, 0})

static inline store in_scratch(allfold_form form, int shift) {
    return (store){ALLFOLD_BUFFER_SCRATCH, form, shift};
}

/* They wrap round after the plan's last. */
static inline chunk_set chunk_range(int first, int count) {
    return (chunk_set){.first = first, .run = count};
}

static inline chunk_set one_chunk(int chunk) {
    return chunk_range(chunk, 1);
}

/* A lone input travels as it is, which for narrow types is fewer bytes. */
static inline allfold_form form_of_inputs(int count) {
    return count == 1 ? ALLFOLD_FORM_INPUT : ALLFOLD_FORM_PARTIAL;
}

/* For a value of -size or more. */
static inline int modulo(int value, int size) {
    return (value + size) % size;
}

int steps_begin(allfold_plan *plan, int lane, chunk_set chunks, allfold_form result);

/* These describe the newest step, whose first chunk is `first`. `earlier` may be NO_STEP. */
void steps_read(allfold_plan *plan, store from, int first);
void steps_write(allfold_plan *plan, store to, int first);
void steps_after(allfold_plan *plan, int earlier);

/* Whole steps. Each returns its number. A copy converts to the form of `to`. */
int steps_send(allfold_plan *plan, int lane, chunk_set chunks, store from, int peer, int peer_lane);
int steps_receive(allfold_plan *plan, int lane, chunk_set chunks, int peer, store to);
int steps_copy(allfold_plan *plan, int lane, chunk_set chunks, store from, store to);

#endif
