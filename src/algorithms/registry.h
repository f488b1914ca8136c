/* Every algorithm of the process by number and by name: the built-in ones, then users' own. */
#ifndef ALLFOLD_ALGORITHMS_REGISTRY_H
#define ALLFOLD_ALGORITHMS_REGISTRY_H

#include "algorithms/table.h"

/* With its end. Two names and a slash fit in allfold_choice. */
enum { NAME_BYTES = 32 };

/* A user's row claims only `collectives`, and has no `build`. Its number differs between ranks. */
static inline bool algorithm_is_users(int id) {
    return id >= ALGORITHM_COUNT;
}

/* NULL past the last. A row never moves. */
const algorithm_row *algorithm_get(int id);

/* Takes any letter case and surrounding spaces. An unknown name is an error that lists the known.
 */
allfold_status algorithm_find(const char *name, algorithm_id *found);

/* The function that builds the algorithm's plans for a collective that it serves. For a user's
 * algorithm that was not registered for the collective, it is NULL. */
allfold_algorithm algorithm_builder(algorithm_id id, allfold_collective collective);

/* From now on a user's algorithm takes no more collectives. */
void registry_seal(algorithm_id id);

/* Refuses a name that rules could not hold. `what` is being registered. */
allfold_status registry_check_name(const char *what, const char *name);

/* The same for a name in any letter case. */
uint64_t registry_hash_name(const char *name);

/* A sum that grows by the name and collective of each algorithm that this thread registers. */
uint64_t registry_thread_sum(void);

/* For the command. */
const algorithm_row *allfold_private_algorithm_get(int id);

#endif
