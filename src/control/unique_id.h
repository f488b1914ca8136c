/* A unique id: the addresses of a rendezvous, and its secret. */
#ifndef ALLFOLD_CONTROL_UNIQUE_ID_H
#define ALLFOLD_CONTROL_UNIQUE_ID_H

#include "base/settings.h"
#include "control/rendezvous.h"
#include "net/address.h"
#include "net/auth.h"

/* For ranks of this process: it is served on loopback alone. See rendezvous_open for `handle`. */
allfold_status unique_id_create_local(const settings *values, rendezvous **handle,
                                      allfold_unique_id *id);

/* Gives at least one address. */
allfold_status unique_id_read(const allfold_unique_id *id, auth_digest *key, address_list *places);

#endif
