/* Plays scenes of the matrix on a device, many at a time: all inputs go up, the calls are queued
 * back to back, and all buffers come down and are checked.
 *
 * MATRIX_COLLECTIVE and MATRIX_ALGORITHM choose a slice, and MATRIX_SEED=N gives other calls.
 * MATRIX_EFFORT=N makes N times as many. MATRIX_SINGLY=1 checks each before the next is queued. */
#ifndef ALLFOLD_TESTS_GPU_REHEARSAL_H
#define ALLFOLD_TESTS_GPU_REHEARSAL_H

#include "matrix/jobs.h"
#include "placements.h"

enum { REHEARSAL_MOST_SCENES = 128 };

typedef struct rehearsal {
    allfold_comm *comm;
    int rank, size;
    allfold_call call; /* on a stream of its own */
    bool dawdles;      /* the host pauses between calls, and holds its stream, at random */
    struct arena {
        char *device, *image;
        size_t bytes, used;
    } arenas[BUFFER_KINDS];
    struct cue {
        stage stage;
        struct arena *arenas[2];
    } cues[REHEARSAL_MOST_SCENES];
    int count;
} rehearsal;

/* For all ranks of a placed job. No scene's larger buffer may have more than about `bytes`. */
rehearsal *rehearsal_open(allfold_comm *comm, size_t bytes);

/* Plays what is left. */
void rehearsal_close(rehearsal *self);

/* Of the scene, `shared` says whose buffers are of a kind that peers map, and `askew` whose are not
 * aligned to 16 bytes. When there is no room, the earlier scenes are played first. */
void rehearsal_add(rehearsal *self, scene wanted);

/* The next three in turn, with the stream finished before the last; then it forgets the scenes. */
void rehearsal_play(rehearsal *self);

/* Each `salt` gives other inputs. */
void rehearsal_load(rehearsal *self, uint64_t salt);
void rehearsal_queue(rehearsal *self);
void rehearsal_check(rehearsal *self);

void rehearsal_forget(rehearsal *self);

/* A state for test_random that depends on the placed job and `salt` alone. */
uint64_t rehearsal_seed(uint64_t salt);

/* `usual` times MATRIX_EFFORT; without that, less under a sanitizer. */
int rehearsal_effort(int usual);

/* Draws all of a scene but its collective, algorithm and count. Its result is exact in any order.
 */
void rehearsal_vary(scene *self, uint64_t *state);

#endif
