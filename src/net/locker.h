/* Keeps descriptors for other processes of this user and host, which fetch copies with a key.
 *
 * One thread serves all of a process's lockers, while it has any. It calls only the kernel, so it
 * answers whatever the process's other threads are stuck in. */
#ifndef ALLFOLD_NET_LOCKER_H
#define ALLFOLD_NET_LOCKER_H

#include "net/auth.h"

typedef struct locker locker;

/* It travels as it lies. */
typedef struct locker_key {
    uint64_t socket; /* an abstract name */
    auth_digest secret;
} locker_key;

typedef struct locker_item {
    int fd; /* tracked */
    uint64_t label;
} locker_item;

/* If it succeeds, the descriptors are the locker's. */
allfold_status locker_create(const locker_item *items, size_t count, locker_key *key,
                             locker **made);

/* NULL is ignored. */
void locker_destroy(locker *self);

allfold_status locker_fetch(const locker_key *key, size_t index, int64_t patience,
                            locker_item *copy);

#endif
