/* Sets up one pair, in rounds in which the two ends swap greetings. Both ends know every outcome,
 * so they take the same steps. */
#ifndef ALLFOLD_EXEC_GPU_MESSAGES_PARLEY_H
#define ALLFOLD_EXEC_GPU_MESSAGES_PARLEY_H

#include "exec/gpu/messages/messenger.h"
#include "topology/atlas.h"

/* It travels as it lies. */
typedef struct greeting {
    gpu_card card;
    uint64_t bell, area; /* offsets in the heap */
    block_pass pass;
    uint64_t goes_on;  /* with the way that is being tried */
    char trouble[192]; /* why not; empty if that deserves no warning */
} greeting;

/* What the greetings of the round tell. */
typedef enum parley_round {
    ROUND_NONE,
    ROUND_CARDS,
    ROUND_OFFERS,
    ROUND_WRITTEN,
    ROUND_CHECKED
} parley_round;

/* Start with the first two, and zeros. */
typedef struct parley {
    messenger *of;
    pair *with;
    parley_round round;
    gpu_path path; /* in device memory, as far as this end knows */
    unsigned ways; /* a bit for each that both ends allow */
    greeting mine, theirs;
    text trouble; /* the first */
} parley;

/* Reads the peer's greeting, and makes the pair ready or else prepares the next one. */
allfold_status parley_advance(parley *self);

#endif
