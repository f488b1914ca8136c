/* A unique id: the addresses of a rendezvous, and its secret. */
#include "control/unique_id.h"

#include <stdlib.h>
#include <string.h>

#include "base/status.h"
#include "control/loop.h"
#include "net/interface.h"
#include "net/socket.h"

enum { ID_MAGIC = 0x31646961, ID_ADDRESSES = 5 };

/* Its maker cannot know which of its addresses other hosts reach, so it offers several. */
typedef struct id_layout {
    uint32_t magic;
    uint16_t port;
    uint8_t count;
    uint8_t on_loopback; /* whether the rendezvous listens there too */
    uint64_t stack;      /* whose loopback that is */
    uint8_t secret[32];
    uint8_t addresses[ID_ADDRESSES][16];
} id_layout;

_Static_assert(sizeof(id_layout) == sizeof(allfold_unique_id), "an id has 128 bytes");

static void offer(id_layout *layout, const address *place) {
    if (layout->count < ID_ADDRESSES)
        memcpy(layout->addresses[layout->count++], place->bytes, sizeof place->bytes);
}

/* Returns where to listen. A link-local IPv6 address is no use without the reader's interface. */
static address choose_addresses(id_layout *layout, const address_list *own, bool filtered) {
    if (filtered) {
        offer(layout, &own->of[0]);
        return own->of[0];
    }
    for (int i = 0; i < own->count; i++)
        if (!address_is_loopback(&own->of[i]) && own->of[i].scope == 0)
            offer(layout, &own->of[i]);
    address loopback = address_loopback(0);
    if (layout->count == 0)
        offer(layout, &loopback);
    layout->on_loopback = true;
    layout->stack = interface_stack();
    return address_any(0);
}

static allfold_status serve(const settings *values, address at, id_layout *layout,
                            rendezvous **handle, allfold_unique_id *id) {
    auth_digest key;
    int listener = -1;
    TRY(auth_random(layout->secret, sizeof layout->secret));
    TRY(auth_key(layout->secret, sizeof layout->secret, &key));
    TRY(socket_listen_within(values->of[SETTING_PORT_RANGE].number, &at, &listener));
    layout->port = at.port;
    loop_lock();
    allfold_status status = rendezvous_open(listener, &key, handle);
    loop_unlock();
    if (status == ALLFOLD_OK)
        memcpy(id->bytes, layout, sizeof *layout);
    return status;
}

static allfold_status create(settings *values, allfold_unique_id *id) {
    id_layout layout = {.magic = ID_MAGIC};
    address_list own;
    TRY(settings_load(values, NULL));
    const char *filter = values->of[SETTING_IFNAME].text;
    TRY(interface_list(filter, &own));
    return serve(values, choose_addresses(&layout, &own, *filter != '\0'), &layout, NULL, id);
}

allfold_status unique_id_create_local(const settings *values, rendezvous **handle,
                                      allfold_unique_id *id) {
    id_layout layout = {.magic = ID_MAGIC};
    address loopback = address_loopback(0);
    offer(&layout, &loopback);
    return serve(values, loopback, &layout, handle, id);
}

allfold_status allfold_unique_id_create(allfold_unique_id *id) {
    if (!id)
        return error_set(ALLFOLD_ERR_ARGUMENT, "allfold_unique_id_create: id is NULL");
    settings *values = malloc(sizeof *values);
    allfold_status status = values ? create(values, id) : error_no_memory();
    free(values);
    return status;
}

allfold_status unique_id_read(const allfold_unique_id *id, auth_digest *key, address_list *places) {
    id_layout layout;
    memcpy(&layout, id->bytes, sizeof layout);
    if (layout.magic != ID_MAGIC || layout.count == 0 || layout.count > ID_ADDRESSES)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "the unique id is not the 128 bytes that allfold_unique_id_create gave");
    TRY(auth_key(layout.secret, sizeof layout.secret, key));
    *places = (address_list){{address_loopback(layout.port)}, 1};
    if (layout.on_loopback && layout.stack == interface_stack())
        return ALLFOLD_OK;
    places->count = layout.count;
    for (int i = 0; i < layout.count; i++) {
        places->of[i] = (address){.port = layout.port};
        memcpy(places->of[i].bytes, layout.addresses[i], sizeof layout.addresses[i]);
    }
    return ALLFOLD_OK;
}
