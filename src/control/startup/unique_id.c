/* A unique id: the addresses of a rendezvous, and its secret. */
#include "control/startup/unique_id.h"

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

/* Returns where to listen. Every host has link-local IPv6 addresses, and they are silent beyond a
 * router, so they are offered only for want of others. */
static address choose_addresses(id_layout *layout, const address_list *own, bool filtered) {
    for (int scoped = 0; scoped < 2 && layout->count == 0; scoped++)
        for (int i = 0; i < own->count; i++)
            if (!address_is_loopback(&own->of[i]) && address_needs_scope(&own->of[i]) == scoped)
                offer(layout, &own->of[i]);
    address loopback = address_loopback(0);
    if (layout->count == 0)
        offer(layout, filtered ? &own->of[0] : &loopback);
    if (filtered && layout->count == 1 && !address_needs_scope(&own->of[0]))
        return own->of[0];
    layout->on_loopback = !filtered;
    layout->stack = interface_stack();
    return address_any(0);
}

static allfold_status listen_at(const settings *values, address at, id_layout *layout,
                                int *listener, auth_digest *key) {
    TRY(auth_random(layout->secret, sizeof layout->secret));
    TRY(auth_key(layout->secret, sizeof layout->secret, key));
    /* Rank 0 of another communicator may be about to listen at ALLFOLD_ADDR. */
    TRY(socket_listen_within(values->of[SETTING_PORT_RANGE].number,
                             (uint16_t)values->of[SETTING_ADDR].number, &at, listener));
    layout->port = at.port;
    return ALLFOLD_OK;
}

static allfold_status serve(const settings *values, address at, id_layout *layout,
                            rendezvous **handle, allfold_unique_id *id) {
    auth_digest key;
    int listener = -1;
    TRY(listen_at(values, at, layout, &listener, &key));
    loop_lock();
    allfold_status status = rendezvous_open(listener, &key, handle);
    loop_unlock();
    if (status == ALLFOLD_OK)
        memcpy(id->bytes, layout, sizeof *layout);
    return status;
}

static allfold_status lay_out(const settings *values, id_layout *layout, address *at) {
    address_list own;
    const char *filter = values->of[SETTING_IFNAME].text;
    TRY(interface_list(filter, &own));
    *layout = (id_layout){.magic = ID_MAGIC};
    *at = choose_addresses(layout, &own, *filter != '\0');
    return ALLFOLD_OK;
}

allfold_status unique_id_create(const settings *values, allfold_unique_id *id) {
    id_layout layout;
    address at;
    TRY(lay_out(values, &layout, &at));
    return serve(values, at, &layout, NULL, id);
}

allfold_status unique_id_listen(const settings *values, int *listener, auth_digest *key,
                                allfold_unique_id *id) {
    id_layout layout;
    address at;
    TRY(lay_out(values, &layout, &at));
    TRY(listen_at(values, at, &layout, listener, key));
    memcpy(id->bytes, &layout, sizeof layout);
    return ALLFOLD_OK;
}

allfold_status unique_id_describe(const settings *values, uint16_t port, allfold_unique_id *id) {
    id_layout layout;
    address at;
    TRY(lay_out(values, &layout, &at));
    TRY(auth_random(layout.secret, sizeof layout.secret));
    layout.port = port;
    memcpy(id->bytes, &layout, sizeof layout);
    return ALLFOLD_OK;
}

allfold_status unique_id_create_local(const settings *values, rendezvous **handle,
                                      allfold_unique_id *id) {
    id_layout layout = {.magic = ID_MAGIC};
    address loopback = address_loopback(0);
    offer(&layout, &loopback);
    return serve(values, loopback, &layout, handle, id);
}

/* The pad signs a message of a length that no proof and no derived key has. */
static allfold_status toggle_veil(const auth_digest *key, veiled_id *self) {
    uint8_t message[4 + sizeof self->nonce] = {'v', 'e', 'i', 'l'};
    uint8_t *secret = (uint8_t *)self->id.bytes + offsetof(id_layout, secret);
    auth_digest pad;
    _Static_assert(sizeof pad == sizeof((id_layout){0}.secret), "the pad covers the secret");
    memcpy(message + 4, self->nonce, sizeof self->nonce);
    TRY(auth_sign(key, message, sizeof message, &pad));
    for (size_t i = 0; i < sizeof pad; i++)
        secret[i] ^= pad.bytes[i];
    return ALLFOLD_OK;
}

allfold_status unique_id_veil(const auth_digest *key, const allfold_unique_id *id,
                              veiled_id *made) {
    veiled_id draft = {.id = *id};
    TRY(auth_random(draft.nonce, sizeof draft.nonce));
    TRY(toggle_veil(key, &draft));
    *made = draft;
    return ALLFOLD_OK;
}

allfold_status unique_id_unveil(const auth_digest *key, const veiled_id *heard,
                                allfold_unique_id *id) {
    veiled_id draft = *heard;
    TRY(toggle_veil(key, &draft));
    *id = draft.id;
    return ALLFOLD_OK;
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
