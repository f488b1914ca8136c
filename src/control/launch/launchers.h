/* The launchers: how each shows a process its place, and what it tells of where to meet. */
#ifndef ALLFOLD_CONTROL_LAUNCH_LAUNCHERS_H
#define ALLFOLD_CONTROL_LAUNCH_LAUNCHERS_H

#include "base/settings.h"
#include "base/text.h"
#include "control/startup/venue.h"

typedef struct lead {
    /* The same on all ranks, and on no other job that runs on rank 0's host at the time. */
    text identity;
    /* The host of the rendezvous is in `host` or in `ticket`. A ticket also makes `identity` a
     * secret. */
    char host[256];
    venue_opener opener;
    bool has_ticket;
    allfold_unique_id ticket;
    const char *source;      /* of the host, for messages */
    bool shares_environment; /* all ranks have that of one command */
} lead;

typedef struct launcher {
    const char *rank, *size; /* the names of variables */
    bool distinctive;        /* the rank's variable alone shows a launcher, even when it is 0 */
    /* ALLFOLD_ERR_UNSUPPORTED says why the launcher tells nothing. NULL if it never does. */
    allfold_status (*find_lead)(const settings *values, lead *found);
    /* Where no variable has the size. Leaves it if unknown. */
    void (*find_size)(const settings *values, int64_t *size);
} launcher;

/* Innermost first: srun starts torchrun and the daemons of MPI, and never the reverse. */
enum { LAUNCHER_COUNT = 8 };
extern const launcher launchers[LAUNCHER_COUNT];

/* What one launcher shows: -1 for what it does not. */
typedef struct sighting {
    const launcher *by;
    int64_t rank, size;
} sighting;

allfold_status launcher_sight(const launcher *self, sighting *seen);

#endif
