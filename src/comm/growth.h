/* The larger job that members and newcomers make, until the members' vote takes it or drops it. */
#ifndef ALLFOLD_COMM_GROWTH_H
#define ALLFOLD_COMM_GROWTH_H

#include "comm/comm.h"
#include "control/join/door.h"

/* It stays with a member's handle from its first allfold_comm_admit on. */
struct growth {
    door *door;     /* on the one member that keeps it */
    uint64_t place; /* stands for what the program said of that */
    /* These outlast a vote that ends in an error, since the next heal takes up the same ruling. */
    allfold_comm *larger;
    int *old_ranks;
    admittance word;
    bool has_left; /* `larger`, with a vote for it standing: so no ruling may be taken up */
    int counted, numbers[MOST_VOTERS]; /* 0, 1, 2 and so on, for a report of no change */
};

/* What a process with this basis says at a door. */
allfold_status growth_describe(const comm_basis *basis, application *who);

/* Something that ends the start-up of a larger job by failing. */
typedef allfold_status growth_check(void *context);

/* comm_start, which also ends when `check` fails or the thread's waiter gives up. Only the latter
 * gives ABORTED. */
allfold_status growth_start(const comm_basis *model, allfold_memory memory, const summons *place,
                            growth_check *check, void *context, allfold_comm **made);

/* Room for a report's arrays, with the old numbers of `size` ranks. NULL if memory has run out. */
int *growth_list_ranks(const admittance *word, int size);

/* Makes `larger` from the members in `word` and `count` newcomers. `body` is where the calls of
 * `handle` run. After a failure this rank votes to stay. */
allfold_status growth_prepare(allfold_comm *handle, allfold_comm *body, const veiled_id *id,
                              int count);

/* What this rank adds to its vote in a heal. */
uint32_t growth_wishes(const allfold_comm *handle);

/* After the ruling: the larger communicator if all survivors have it, and then `*old_ranks` is
 * replaced as heal_conclude needs it. Otherwise NULL. It tells the newcomers. */
allfold_comm *growth_take(allfold_comm *handle, uint32_t wishes, uint64_t last_call,
                          int **old_ranks);

/* After NO_QUORUM in `body`: stops whatever others might wait for. It keeps the last error. */
void growth_retreat(allfold_comm *handle, allfold_comm *body);

/* Both ignore NULL. */
void growth_close_door(growth *self);
void growth_free(growth *self);

#endif
