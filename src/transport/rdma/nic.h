/* A NIC as a provider offers it: its domain, and the memory that is registered there. */
#ifndef ALLFOLD_TRANSPORT_RDMA_NIC_H
#define ALLFOLD_TRANSPORT_RDMA_NIC_H

#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <string.h>

#include "memory/pins.h"
#include "net/address.h"
#include "transport/rdma/library.h"
#include "transport/stream/wire.h"

/* No provider with a smaller limit is used. */
enum { NIC_LEAST_MESSAGE = 4096 };

typedef struct jack jack;
typedef struct permit permit;

/* What a caller's buffer, or a parcel's room, is registered for. Peers may write to neither. */
typedef enum purpose { FOR_OFFERS, FOR_PULLS, PURPOSES } purpose;

typedef struct nic {
    struct fi_info *info;
    size_t cache_bytes;
    /* NULL until it is first used. */
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    pin_cache *pins[PURPOSES];
    permit *bound; /* those that could not be closed before their endpoint */
    uint64_t key_state;
    jack *jacks; /* one for each cable where endpoints are connected; else one for all */
    uint32_t last_tag;
    /* Where endpoints are connected. */
    struct fid_eq *events;
    struct fid_pep *listener;
    int64_t calm_until; /* where they are not: until then, all data is copied */
} nic;

/* A registration. */
struct permit {
    permit *next;
    struct fid_mr *handle;
    const char *start;
    void *descriptor;
    uint64_t key;
};

static inline bool nic_connects(const nic *self) {
    return self->info->ep_attr->type == FI_EP_MSG;
}

static inline bool nic_has_mode(const nic *self, int modes) {
    return self->info->domain_attr->mr_mode & modes;
}

static inline bool nic_pins_pages(const nic *self) {
    return nic_has_mode(self, FI_MR_ALLOCATED | FI_MR_LOCAL | FI_MR_ENDPOINT);
}

/* Whether a new registration may be of pages that the range no longer has. */
static inline bool nic_may_mislead(const nic *self) {
    return ofi.may_cache && nic_pins_pages(self);
}

/* Whether what has been posted goes out with no more calls. */
static inline bool nic_is_offloaded(const nic *self) {
    uint32_t protocol = self->info->ep_attr->protocol;
    return nic_connects(self) && (protocol == FI_PROTO_RDMA_CM_IB_RC || protocol == FI_PROTO_IWARP);
}

/* Whether only plain writes and messages are safe. Over sockets, rxm of libfabric 1.17 follows a
 * null pointer if an endpoint is closed while half of a read has come, or of a write with data for
 * the queue. */
static inline bool nic_is_brittle(const nic *self) {
    const char *provider = self->info->fabric_attr->prov_name;
    return strcmp(provider, "tcp;ofi_rxm") == 0 || strcmp(provider, "net;ofi_rxm") == 0;
}

static inline const char *nic_name(const nic *self) {
    return self->info->domain_attr->name;
}

/* ---- discover.c ---- */

typedef struct nic_list {
    nic *of;
    int count;
    /* A software provider offers every address of the host, and a wire takes that of its socket.
     * Otherwise these are the rank's own NICs, and path p takes number p modulo `count`. */
    bool follows_sockets;
} nic_list;

allfold_status nics_discover(const carrier_brief *brief, nic_list *found);
void nics_free(nic_list *self);

/* Adds such as "the provider verbs on mlx5_0, mlx5_1". */
void nics_tell(const nic_list *self, text *out);

/* Where locked memory is limited, lets go of idle registrations: a new cable's come first. */
void nics_make_room(nic_list *self);

/* NULL if none has the socket's address. */
nic *nics_choose(const nic_list *self, const wire_order *order);

/* ---- window.c ---- */

allfold_status nics_open_window(nic_list *self, window *opened);
void nics_close_window(nic_list *self, window *closed);

/* ---- nic.c ---- */

/* It does nothing if the NIC is open. */
allfold_status nic_open(nic *self);
/* Its jacks have been closed. */
void nic_close(nic *self);

/* ---- permit.c ---- */

/* Where registrations belong to endpoints, this one belongs to the NIC's only jack. */
allfold_status permit_open(nic *owner, const pin *range, uint64_t access, permit **opened);
void permit_close(nic *owner, permit *self);

/* How a peer names `place`. */
uint64_t permit_address(const nic *owner, const permit *self, const void *place);

/* Zeroed, registered pages for the transport's own use, which a forked child does not get. */
typedef struct slab {
    char *start;
    size_t bytes;
    permit *permit;
} slab;

allfold_status slab_open(nic *owner, size_t bytes, uint64_t access, slab *self);
void slab_unregister(nic *owner, slab *self);
void slab_free(slab *self);

/* The registration of a pinned slice's data, or NULL if it cannot have one. */
pin *nic_pin(nic *self, purpose use, const slice *held);

/* Forgets every registration that is kept. None is in use. */
void nic_drop_pins(nic *self);

#endif
