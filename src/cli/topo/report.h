/* The three ways in which allfold topo shows a machine, and what they share. */
#ifndef ALLFOLD_CLI_TOPO_REPORT_H
#define ALLFOLD_CLI_TOPO_REPORT_H

#include <stdbool.h>
#include <stdio.h>

#include "allfold_topology.h"

enum { TOPO_KINDS = ALLFOLD_PART_RANK + 1 };

typedef struct path_label {
    char chars[16];
} path_label;

/* All pairs whose paths are alike. */
typedef struct tally {
    allfold_path_kind kind;
    int links, pairs;
    double least, most; /* bandwidth */
} tally;

typedef struct overview {
    const allfold_topology *machine;
    int gpus;
    int counts[TOPO_KINDS];
    /* The matrix: first the peers, which are the GPUs or else the NUMA nodes, then the NICs. */
    int *rows, row_count, peers;
    tally *tallies; /* of the pairs of peers, best first */
    int tally_count;
} overview;

bool overview_open(overview *self, const allfold_topology *machine);
void overview_close(overview *self);

const allfold_part *overview_part(const overview *self, int index);
allfold_path overview_path(const overview *self, int from, int to);
allfold_path overview_hop(const overview *self, int ring, int position);
double overview_ring_bandwidth(const overview *self, int ring); /* of its slowest hop */

/* The most GPUs that one part of this kind holds. */
int overview_most_gpus(const overview *self, allfold_part_kind kind);

path_label topo_label(allfold_path_kind kind, int links); /* as nvidia-smi has it */
const char *topo_kind_key(allfold_part_kind kind);
const char *topo_shape_name(allfold_shape shape);

void topo_print_text(const overview *self);
void topo_print_json(const overview *self);
bool topo_draw(const overview *self, FILE *out);

#endif
