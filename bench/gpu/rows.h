/* What is measured, and what has been found. */
#ifndef ALLFOLD_BENCH_GPU_ROWS_H
#define ALLFOLD_BENCH_GPU_ROWS_H

#include "allfold.h"
#include "base/util.h"

enum { MOST_RANKS = 8, MOST_ROWS = 256 };

typedef enum operation {
    ALLREDUCE,
    ALLGATHER,
    REDUCE_SCATTER,
    ALLTOALL,
    BROADCAST,
    SENDRECV /* every rank sends to the next */
} operation;

typedef enum style {
    BACK_TO_BACK,
    THREAD_EACH,
    KERNEL_FIRST,
    GRAPH_OF_MANY,
    GRAPH_OF_ONE,
    QUEUE_FIRST, /* the host's time in a call, on rank 0 */
    QUEUE_LAST,
    MEMORY_HELD,
    MEMORY_WITH_MESSAGES
} style;

typedef enum limit { NO_LIMIT, COPY_RATE, PCIE_RATE } limit;

/* Ranks that are started once, for all their rows. */
typedef struct team {
    int ranks;
    bool are_streams; /* of one process; else each is a process */
} team;

typedef struct row {
    char name[64];
    team team;
    int family; /* rows that are likely to fail together */
    operation operation;
    allfold_dtype dtype;
    size_t bytes; /* of the larger buffer */
    bool is_unregistered;
    style style;
    limit limit;   /* PCIE_RATE also selects the path host_staged */
    double target; /* the least share of the limit, or else the most of the value; 0: none */
} row;

/* Bytes a second. */
typedef struct rates {
    double copy; /* read and written */
    double to_device, to_host;
    double both; /* each way */
} rates;

typedef struct finding {
    double value; /* microseconds a call, or MiB a rank */
    double spread;
    rates limits;
    char transport[16];
} finding;

/* In the order in which they run: a team's rows follow each other. */
int rows_list(size_t large, row *rows);

/* What all ranks together must move: through device memory, or each way over PCIe. */
double row_traffic(const row *self);

void report_heading(size_t large);
/* Returns whether the row meets its target, if it has one. */
bool report_row(const row *self, const finding *found);
void report_trouble(const row *self, const char *trouble);

#endif
