/* Queues collectives on the kernel that runs plans. */
#ifndef ALLFOLD_EXEC_GPU_COLLECTIVE_COLLECTIVE_H
#define ALLFOLD_EXEC_GPU_COLLECTIVE_COLLECTIVE_H

#include "exec/gpu/collective/abi.h"
#include "exec/gpu/collective/shelf.h"
#include "exec/gpu/site/site.h"

typedef struct collectives collectives;

/* The gpu has its site. It adds them to the gpu's parts. */
allfold_status collectives_create(gpu *owner, collectives **made);

allfold_status collectives_enqueue(collectives *self, const task *work, const gpu_call *call,
                                   uint32_t *number);

/* ---- Among the files of this folder ---- */

/* The most that any rank's plan needs in one channel. All ranks find the same. */
typedef struct demand {
    size_t units;     /* rows of LINK_SLOTS slots in its inbox: links with data, and scratch */
    size_t far_links; /* each has a row on the wharf */
    size_t cells;     /* in its inbox */
    size_t messages;  /* that it receives in a tile */

    size_t moves;
    size_t program_bytes; /* at most */
    bool has_partials;
} demand;

typedef struct far_link {
    int peer, id;
    bool outgoing;
    uint32_t per_tile;
} far_link;

/* All that follows from an algorithm's plans. It lasts as long as the collectives. */
typedef struct score {
    plan_request request;
    bool is_mapped;
    bool is_scheduled;   /* its programs have their moves */
    bool is_unlinked;    /* they have no link and no scratch */
    uint32_t most_moves; /* in any of them, if it is scheduled */
    demand needs;
    int parts;          /* of the message or of a block */
    size_t cell_stride; /* the most channels for which there are cells */
    far_link *far;      /* of this rank, in the order in which they lie on its wharf */
    int far_count;
    blob programs; /* of a station */
    uint32_t program_bytes;
    struct score *next;
} score;

/* What follows from a task's shape. */
typedef struct gpu_shape {
    uint64_t key[3];
    const score *plain;
    bool may_map;
    bool is_small; /* its one course is for the kernel for small calls */
    unsigned small_threads;
    size_t element_bytes, partial_bytes;
    size_t round_count;
    course courses[COURSE_COUNT];
} gpu_shape;

enum { GPU_SHAPE_BITS = 7 };

struct collectives {
    gpu_part part;
    gpu *owner;
    site *site;
    bool is_station;
    bool is_alone;     /* its crew has all near ranks */
    bool has_peer_gpu; /* a near station is in this process, on another GPU */
    bool has_foreign;  /* one is in another process than this rank, and is not its leader */
    shelf shelf;
    blob roster;
    score *scores;
    extent *tables; /* of the newest call, where counts vary */
    gpu_shape shapes[1 << GPU_SHAPE_BITS];

    /* The rest is written under the control lock. */
    watch_observer observer;
    int64_t failed_at, quarrel_at;
    bool has_forced;
    failure verdict;
    watch_sample sampled; /* last time */
    int64_t sampled_at, deserted_for;
};

/* From the cells of one end of a far link to the next. It rests on the rank's own far links alone,
 * which mapped buffers do not change. */
static inline size_t wharf_stride(size_t far_links) {
    return WHARF_CELLS / MAX(2 * far_links, 1);
}

/* score.c. The context has been entered, here and in the next. */
allfold_status score_find(collectives *self, const plan_request *request, bool is_mapped,
                          const score **found);
void score_destroy(score *self);

/* shape.c */
allfold_status gpu_shape_find(collectives *self, const task *work, const gpu_shape **found);

/* staging.c: a follower's side of a call. */
void staging_place(const collectives *self, const task *work, const gpu_shape *of,
                   descriptor *part);
void staging_follow(const collectives *self, const task *work, const gpu_shape *of,
                    const descriptor *part, uint32_t note, batch *ops);

/* crew.c */
void crew_arrive(const collectives *self, uint32_t note, batch *ops);
void crew_await_release(const collectives *self, batch *ops);
void crew_await_followers(const collectives *self, batch *ops);
void crew_watch(collectives *self);
void crew_close(gpu_part *part);

/* order.c: what the rank's proxy is to move in a call. It is kept with the turn. */
allfold_status order_make(collectives *self, const task *work, const gpu_shape *of, const turn *now,
                          descriptor *part);

#endif
