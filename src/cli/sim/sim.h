/* What allfold sim is asked, and what it finds. */
#ifndef ALLFOLD_CLI_SIM_SIM_H
#define ALLFOLD_CLI_SIM_SIM_H

#include "cli/bench/bench.h"
#include "select/scenario.h"

typedef struct entrant {
    recipe recipe;
    recipe_name name;
    failure obstacle; /* why it has no predictions */
    prediction predicted[MOST_SIZES];
    double measured[MOST_SIZES]; /* seconds, or 0 */
} entrant;

typedef struct study {
    bench_request calls;
    size_t counts[MOST_SIZES];
    char *cluster; /* its whole description */
    fabric *fabric;
    sim_machine machine;
    scenario scenario;
    bool measures;
    int entrant_count;
    entrant entrants[MOST_LISTED];
} study;

/* The processors that this process may use. */
typedef struct host {
    int cores, sockets;
} host;

host host_find(void);

/* Sets `machine`, and adds the items for a cluster's links in shared memory to `links`. */
exit_code host_calibrate(const study *self, int ranks, sim_machine *machine, text *links);

/* Joins the job as one rank, and measures every entrant at every size. */
exit_code host_measure(study *self, int *rank);

void study_print(const study *self);
void study_print_json(const study *self);

/* ---- What both say about one size ---- */

typedef struct standing {
    int count;                         /* of the entrants that have predictions */
    const entrant *order[MOST_LISTED]; /* the fastest first */
    recipe_name chosen;
    text why;
} standing;

void study_rank(const study *self, int size, standing *made);

/* Of the larger buffer. */
size_t study_bytes(const study *self, int size);

/* Of predictions against measurements from STUDY_JUDGED_BYTES on, as shares. */
typedef struct accuracy {
    int count, within; /* STUDY_TOLERANCE */
    double mean, worst;
} accuracy;

#define STUDY_JUDGED_BYTES (64 * KIB)
#define STUDY_TOLERANCE 0.25

accuracy study_judge(const study *self);

extern const char *const cause_names[SIM_CAUSES], *const resource_names[SIM_RESOURCES];

#endif
