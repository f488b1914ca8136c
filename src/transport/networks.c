/* The transports between hosts, and which of them a pair of ranks uses. */
#include "transport/networks.h"

/* It stands for transports within a host, and the build gives its name to those left out. */
const network absent_network = {NULL, NULL};

#define NETWORK_OF_FABRIC(name) name##_network
#define NETWORK_OF_SOCKETS(name) name##_network
#define NETWORK_OF_GPU_PATH(name) absent_network
#define NETWORK_OF_IN_HOST(name) absent_network
#define NETWORK_OF_WAY(name) absent_network

#define DECLARE(id, name, kind) extern const network NETWORK_OF_##kind(name);
EACH_TRANSPORT(DECLARE)

#define ENTER(id, name, kind) &NETWORK_OF_##kind(name),
static const network *const table[TRANSPORT_COUNT] = {EACH_TRANSPORT(ENTER)};

static uint32_t allowed_by(const settings *values) {
    return (uint32_t)values->of[SETTING_TRANSPORTS].number;
}

/* Those of `bits` that are allowed, built and at hand. */
static uint32_t find_usable(uint32_t bits, const settings *values) {
    uint32_t usable = 0;
    for (transport_id id = 0; id < TRANSPORT_COUNT; id++)
        if (((bits & allowed_by(values)) >> id & 1) && table[id]->open &&
            (!table[id]->is_at_hand || table[id]->is_at_hand(values)))
            usable |= 1U << id;
    return usable;
}

uint32_t networks_claim(const settings *values) {
    return (allowed_by(values) & ~(uint32_t)ALLOW_FABRICS) | find_usable(ALLOW_FABRICS, values);
}

static bool both_have(const member *a, const member *b, uint32_t bits) {
    return (a->transports & bits) && (b->transports & bits);
}

bool networks_join(const member *a, const member *b) {
    return (a->transports & b->transports & ALLOW_FABRICS) || both_have(a, b, ALLOW_SOCKETS);
}

const char *networks_explain(const member *lacking) {
    return lacking->transports & ALLOW_RDMA
               ? "leaves out tcp, while the other has no rdma"
               : "leaves out tcp, and leaves out rdma or finds no device for it";
}

static bool is_of_use(const carrier_brief *brief, uint32_t bits) {
    const member *own = &brief->members[brief->origin];
    for (const member *peer = brief->members; peer < brief->members + brief->size; peer++)
        if (peer != own && !member_shares_memory(own, peer) && both_have(own, peer, bits))
            return true;
    return false;
}

_Static_assert(ALLOW_SOCKETS >> TRANSPORT_TCP == 1, "tcp is the last resort, so its row is last");

/* A rank that allows only other kinds of socket still takes tcp where it must. */
static allfold_status open_sockets(networks *self) {
    const carrier_brief *brief = &self->brief;
    uint32_t allowed = allowed_by(brief->values) & ALLOW_SOCKETS;
    uint32_t usable = find_usable(ALLOW_SOCKETS, brief->values);
    for (transport_id id = 0; id < TRANSPORT_TCP; id++) {
        if ((usable >> id & 1) && table[id]->open(brief, &self->sockets) == ALLFOLD_OK)
            return ALLFOLD_OK;
        bool was_last_allowed = allowed >> id == 1;
        if (was_last_allowed)
            log_write(brief->log, LOG_WARN, "tcp is used in place of %s: %s", transport_names[id],
                      usable >> id & 1  ? allfold_last_error()
                      : table[id]->open ? "this host lacks it"
                                        : "allfold was built without its library");
    }
    return tcp_network.open(brief, &self->sockets);
}

allfold_status networks_open(networks *self, const carrier_brief *brief) {
    *self = (networks){.brief = *brief};
    for (transport_id id = 0; id < TRANSPORT_COUNT; id++) {
        uint32_t bit = ALLOW_FABRICS & 1U << id;
        if (!bit || !is_of_use(brief, bit) || !find_usable(bit, brief->values))
            continue;
        TRY(table[id]->open(&self->brief, &self->fabrics[id]));
        self->open_fabrics |= bit;
    }
    return is_of_use(brief, ALLOW_SOCKETS) ? open_sockets(self) : ALLFOLD_OK;
}

void networks_close(networks *self) {
    for (transport_id id = 0; id < TRANSPORT_COUNT; id++)
        if (self->fabrics[id])
            self->fabrics[id]->methods->destroy(self->fabrics[id]);
    if (self->sockets)
        self->sockets->methods->destroy(self->sockets);
}

carrier *networks_choose(const networks *self, int origin) {
    uint32_t common = self->open_fabrics & self->brief.members[origin].transports;
    return common ? self->fabrics[__builtin_ctz(common)] : networks_choose_next(self, origin);
}

carrier *networks_find_windows(const networks *self) {
    for (transport_id id = 0; id < TRANSPORT_COUNT; id++)
        if (self->fabrics[id] && self->fabrics[id]->methods->open_window)
            return self->fabrics[id];
    return NULL;
}

carrier *networks_choose_next(const networks *self, int origin) {
    return self->brief.members[origin].transports & ALLOW_SOCKETS ? self->sockets : NULL;
}
