/* What the parts of the GPU executor share of one rank. */
#ifndef ALLFOLD_EXEC_GPU_STATE_H
#define ALLFOLD_EXEC_GPU_STATE_H

#include "cuda/chores.h"
#include "exec/gpu/diary.h"
#include "exec/gpu/kernels.h"
#include "exec/gpu/seat.h"
#include "memory/heap.h"

/* Where a rank's calls run. */
typedef struct placement {
    context_ref context;
    int device;
} placement;

/* Something that the gpu has made when it was first needed. */
typedef struct gpu_part {
    /* Optional, and called in this order. */
    /* Lends a hand, from a thread that waits for a turn. It may fail the communicator. */
    void (*poll)(struct gpu_part *self);
    /* Gives back what peers have freed, inside quiet_enter. */
    void (*tidy)(struct gpu_part *self);
    /* The communicator is being destroyed: every numbered turn has ended. From now on the part uses
     * nothing of the gpu_context. A graph that is launched afterwards must end at once. */
    void (*close)(struct gpu_part *self);
    /* After close, once no graph is left: frees the part, leaving as chores what must wait. */
    void (*destroy)(struct gpu_part *self);
    struct gpu_part *_Atomic next;
} gpu_part;

struct gpu {
    gpu_context comm;
    gpu_call checked;
    /* The first turn opens the gpu, which is local and sets all these. */
    placement place;
    const kernel *kernels;
    seat *seat;
    cuda_address seat_address;
    heap_range seat_range;
    cuda_stream own_stream; /* for set-up, which leaves it idle, and for turns that block */
    atomic_bool is_open;

    gpu_part *_Atomic parts; /* newest first */
    struct site *site;       /* once it is set up, unless it is mixed */
    struct collectives *collectives;
    struct mirror *mirror;
    struct messenger *messenger;
    bool is_set_up;
    bool has_signed_open; /* a call was signed before its kind of memory was settled */
    bool is_mixed;        /* some ranks pass host memory where others pass CUDA memory */
    bool has_twin;        /* another rank may run in this process, on this GPU */

    diary turns;
    watch_observer observer; /* sets the seat's `failed` */
    uint32_t held_turn;      /* the observer's: one that is still being queued, and since when */
    int64_t held_since;
    activity activity;
    chore teardown;
    cuda_stream idle_stream; /* never given work: asking about it shows the context's health */
    _Atomic int64_t health_due;
    atomic_bool is_broken; /* the context is: its streams will never move again */
};

/* After a check. It does nothing the second time, and enters the context itself. */
allfold_status gpu_open(gpu *self);

void gpu_add_part(gpu *self, gpu_part *part);

/* Enters the rank's context, and lets this thread make calls that a capture would forbid. */
typedef struct gpu_visit {
    int capture_mode;
} gpu_visit;

allfold_status gpu_enter(const gpu *self, gpu_visit *visit);
void gpu_leave(gpu_visit *visit);

#define seat_address_of(self, field) ((self)->seat_address + offsetof(seat, field))

/* Words that the device shares are plain integers, since its headers are C++ too. */
#define word_read(word) __atomic_load_n(word, __ATOMIC_SEQ_CST)
#define word_write(word, value) __atomic_store_n(word, value, __ATOMIC_SEQ_CST)

#endif
