/* The ranks that one process of a team drives, and what it does with them. */
#ifndef ALLFOLD_BENCH_GPU_CREW_H
#define ALLFOLD_BENCH_GPU_CREW_H

#include <stdatomic.h>

#include "base/clock.h"
#include "gpu/device.h"
#include "rows.h"

/* Memory that a team shares with the process that watches it. */
typedef struct stage {
    _Atomic int arrived, meetings;
    allfold_unique_id id;
    int64_t began[MOST_RANKS], queued[MOST_RANKS], ended[MOST_RANKS];
    _Atomic int64_t last_sign; /* of life; 0 until the team has started */
    const char *_Atomic phase; /* of the first process; a literal, the same in a fork */
    _Atomic int next;          /* the rows before it have been measured */
    atomic_bool has_complaint;
    char complaint[400];
    finding findings[MOST_ROWS];
} stage;

extern stage *shared;

typedef struct member {
    allfold_comm *comm; /* that of the row */
    cuda_stream stream;
    char *inputs[2], *outputs[2]; /* registered, and not */
    char *scratch;
    replay graph;
} member;

enum { MOST_COMMS = 4 };

typedef struct crew {
    team team;
    int first, end; /* its ranks */
    size_t large;
    cuda_context context;
    member members[MOST_RANKS];
    char *window; /* pinned, of two halves */
    size_t window_bytes;
    cuda_stream second_stream;
    /* None is destroyed before the end, which would disturb the count of free memory. */
    allfold_comm *comms[MOST_COMMS][MOST_RANKS];
} crew;

/* A row's call, with the data of one check. */
typedef struct trial {
    const row *row;
    operation operation;
    int shift; /* how far a message goes round the ring */
    uint64_t seed;
} trial;

/* The life of process `index` of the team of `rows[first]`. */
void crew_run(const row *rows, int first, int end, int index, size_t large);

/* Waits for so many threads of the team. */
void crew_meet(int parties);
int crew_processes(const crew *self);
void crew_note_phase(const crew *self, const char *phase);

/* Gives the members the communicator that `what` needs, and makes it if need be. */
void crew_connect(crew *self, const row *what);

void measure_row(crew *self, const row *what, finding *found);

/* Queues one call, or the graph, for each rank from `first` to before `end`. */
void calls_repeat(const crew *self, const trial *now, int first, int end);
void calls_capture(crew *self, const trial *now, int calls);
void calls_drop_graphs(crew *self);

size_t data_count(const trial *now);
void data_fill(const crew *self, const trial *now);
void data_spoil(const crew *self, const trial *now);
void data_check(const crew *self, const trial *now);

/* Measures those that the limit needs, while no rank has work. */
rates limits_measure(const crew *self, limit kind);

#endif
