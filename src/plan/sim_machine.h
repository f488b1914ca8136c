/* What a host's cores can do, for the simulator and the cost model. The fabric has the links. */
#ifndef ALLFOLD_PLAN_SIM_MACHINE_H
#define ALLFOLD_PLAN_SIM_MACHINE_H

#include "base/text.h"
#include "base/util.h"

/* A curve has a value for each of these working sets, which are a rank's input and output together:
 * 128 KiB, 512 KiB, 2 MiB, 8 MiB, 32 MiB, 128 MiB. */
enum { CURVE_POINTS = 6 };

typedef struct curve {
    double at[CURVE_POINTS];
} curve;

static inline size_t curve_working_set(int point) {
    return 128 * KIB << 2 * point;
}

/* Straight between the points, on a logarithmic scale of sizes, and level beyond the ends. */
double curve_value(const curve *of, size_t working_set);

/* Times are in seconds, and costs in seconds a byte, for one core while the others are idle.
 * Reading a slot costs one over the bandwidth of the fabric's link. */
typedef struct sim_machine {
    double call;    /* to enter and leave a call */
    double step;    /* to make a move */
    double message; /* to send or receive one in shared memory */
    double page;    /* what the first 4 KiB of such a message add, before prefetching sets in */
    double syscall; /* to send or receive one over the network */
    double
        switching; /* for which one holds a switch that passes them one by one, as software does */
    double handover; /* of a core, from one rank to another */
    double post;     /* writing a slot */
    double socket;   /* copying into or out of a socket */
    double reduce;   /* the least for a byte of each source */
    double widen;    /* the same where partial values are wider than elements */
    double several;  /* the share of their cost that slots keep when a move has four or more */
    double forward;  /* the share of the cheaper side that counts when slots are read and written */
    curve read;      /* what reading a rank's own buffer adds to a move */
    curve write;     /* and writing it */
    curve store;     /* writing what will be read again, which cannot bypass the cache */
    curve beside;    /* writing it in a move that also writes a slot */
    curve copy;      /* the least for a byte that is read from a buffer and written to one */
    curve sharing;   /* by what share each other busy rank of the host slows all that */
    int cores;       /* of a host; 0 for as many as it has ranks */
} sim_machine;

/* A server of today, where nothing has been measured. */
extern const sim_machine sim_usual_machine;

/* Items such as "post=9GB/s syscall=2us" change `machine`; docs/internals.md lists them. */
allfold_status allfold_private_machine_parse(const char *description, sim_machine *machine);
void allfold_private_machine_tell(const sim_machine *machine, text *out);
const sim_machine *allfold_private_machine_usual(void);

#endif
