/* A unique id: the addresses of a rendezvous, and its secret. */
#ifndef ALLFOLD_CONTROL_STARTUP_UNIQUE_ID_H
#define ALLFOLD_CONTROL_STARTUP_UNIQUE_ID_H

#include "base/settings.h"
#include "control/startup/rendezvous.h"
#include "net/address.h"
#include "net/auth.h"

allfold_status unique_id_create(const settings *values, allfold_unique_id *id);

/* One that the caller serves at `*listener`, with `*key`. */
allfold_status unique_id_listen(const settings *values, int *listener, auth_digest *key,
                                allfold_unique_id *id);

/* One that nobody serves: the caller will listen at `port`, on all addresses. */
allfold_status unique_id_describe(const settings *values, uint16_t port, allfold_unique_id *id);

/* For ranks of this process: it is served on loopback alone. See rendezvous_open for `handle`. */
allfold_status unique_id_create_local(const settings *values, rendezvous **handle,
                                      allfold_unique_id *id);

/* An id as it travels: only those who hold a key can read its secret. */
typedef struct veiled_id {
    allfold_unique_id id;
    uint8_t nonce[16];
} veiled_id;

allfold_status unique_id_veil(const auth_digest *key, const allfold_unique_id *id, veiled_id *made);
allfold_status unique_id_unveil(const auth_digest *key, const veiled_id *heard,
                                allfold_unique_id *id);

/* Gives at least one address. */
allfold_status unique_id_read(const allfold_unique_id *id, auth_digest *key, address_list *places);

#endif
