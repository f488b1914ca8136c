/* Finds a provider, and those of its NICs that a rank is to use. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "base/text.h"
#include "cuda/pointer.h"
#include "net/interface.h"
#include "net/socket.h"
#include "transport/rdma/nearest.h"
#include "transport/rdma/nic.h"

/* A machine with Slingshot or EFA may have a lesser NIC for verbs too. */
static const char *const hardware_providers[] = {"cxi", "efa", "verbs"};

static struct fi_info *ask_for(const char *provider, enum fi_ep_type type, uint64_t more) {
    struct fi_info *hints = ofi.dupinfo(NULL), *offers = NULL;
    if (!hints)
        return NULL;
    hints->caps = FI_MSG | FI_RMA | more;
    hints->mode = FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA;
    hints->ep_attr->type = type;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
                                  (type == FI_EP_RDM ? FI_MR_ENDPOINT : 0) |
                                  (more ? FI_MR_HMEM : 0);
    hints->fabric_attr->prov_name = strdup(provider);
    if (!hints->fabric_attr->prov_name ||
        ofi.getinfo(ofi.version, NULL, NULL, 0, hints, &offers) != 0)
        offers = NULL;
    ofi.freeinfo(hints);
    return offers;
}

/* Device memory is asked for only in a program that has started CUDA. */
static struct fi_info *ask(const char *provider, enum fi_ep_type type) {
    struct fi_info *offers = pointer_has_cuda() ? ask_for(provider, type, FI_HMEM) : NULL;
    return offers ? offers : ask_for(provider, type, 0);
}

/* A connected endpoint can be closed without harm to other peers, and needs no layer on top. */
static struct fi_info *ask_provider(const char *provider) {
    struct fi_info *offers = strchr(provider, ';') ? NULL : ask(provider, FI_EP_MSG);
    return offers ? offers : ask(provider, FI_EP_RDM);
}

static allfold_status find_offers(const char *typed, struct fi_info **offers) {
    char name[SETTING_BYTES] = "";
    for (size_t length = 0; *typed; typed++)
        if (!isspace((unsigned char)*typed))
            name[length++] = (char)tolower((unsigned char)*typed);
    TRY(ofi_load());
    if (name[0] && !(*offers = ask_provider(name)))
        return error_set(
            ALLFOLD_ERR_UNSUPPORTED,
            "ALLFOLD_RDMA_PROVIDER is \"%.40s\", but libfabric offers no such provider "
            "with RMA here; see fi_info",
            name);
    for (size_t i = 0; !*offers && i < COUNT_OF(hardware_providers); i++)
        *offers = ask_provider(hardware_providers[i]);
    if (!*offers)
        return error_set(ALLFOLD_ERR_UNSUPPORTED,
                         "libfabric finds no device for verbs, efa or cxi; see fi_info");
    return ALLFOLD_OK;
}

static bool address_of(const struct fi_info *offer, address *own) {
    uint32_t format = offer->addr_format;
    return (format == FI_SOCKADDR || format == FI_SOCKADDR_IN || format == FI_SOCKADDR_IN6) &&
           offer->src_addr && address_from_system(offer->src_addr, own);
}

static bus_id bus_id_of(const struct fi_info *offer) {
    bus_id made = {""};
    const struct fi_bus_attr *bus = offer->nic ? offer->nic->bus_attr : NULL;
    if (bus && bus->bus_type == FI_BUS_PCI)
        snprintf(made.chars, sizeof made.chars, "%04x:%02x:%02x.%x", bus->attr.pci.domain_id,
                 bus->attr.pci.bus_id, bus->attr.pci.device_id, bus->attr.pci.function_id);
    return made;
}

static bool is_usable(const struct fi_info *offer, const struct fi_info *first) {
    const struct fi_link_attr *link = offer->nic ? offer->nic->link_attr : NULL;
    return strcmp(offer->fabric_attr->prov_name, first->fabric_attr->prov_name) == 0 &&
           offer->domain_attr->name && offer->ep_attr->protocol != FI_PROTO_RDMA_CM_IB_XRC &&
           offer->ep_attr->max_msg_size >= NIC_LEAST_MESSAGE &&
           !(link && link->state == FI_LINK_DOWN);
}

/* A NIC is offered once for each of its addresses. The least of these is likeliest to be reached.
 */
static int awkwardness(const struct fi_info *offer) {
    address own;
    if (!address_of(offer, &own))
        return 2;
    return address_is_link_local(&own) ? 3 : !address_is_ipv4(&own);
}

static int list_devices(const struct fi_info *offers, const char *filter,
                        const struct fi_info *devices[MOST_NICS]) {
    int count = 0;
    for (const struct fi_info *offer = offers; offer; offer = offer->next) {
        if (!is_usable(offer, offers) || !interface_passes(offer->domain_attr->name, filter))
            continue;
        int at = 0;
        while (at < count && strcmp(devices[at]->domain_attr->name, offer->domain_attr->name) != 0)
            at++;
        if (at == count && count < MOST_NICS)
            devices[count++] = offer;
        else if (at < count && awkwardness(offer) < awkwardness(devices[at]))
            devices[at] = offer;
    }
    return count;
}

static allfold_status refuse_filter(const struct fi_info *offers, const char *filter) {
    const struct fi_info *devices[MOST_NICS];
    text names = {0};
    int count = list_devices(offers, "", devices);
    if (count == 0)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "no device of the provider %s is up",
                         offers->fabric_attr->prov_name);
    for (int i = 0; i < count; i++)
        text_add(&names, " %s,", devices[i]->domain_attr->name);
    return error_set(ALLFOLD_ERR_ARGUMENT,
                     "ALLFOLD_RDMA_DEVICES is \"%.60s\", but this host has%s and no such device",
                     filter, names.chars);
}

/* That of the calling thread's context. It never starts CUDA in a program that has not. */
static bus_id find_gpu(void) {
    bus_id found = {""};
    int device = 0;
    if (!pointer_has_cuda() || cuda_start() != ALLFOLD_OK ||
        cuda.context_device(&device) != CUDA_OK ||
        cuda.device_bus_id(found.chars, sizeof found.chars - 1, device) != CUDA_OK)
        found.chars[0] = '\0';
    return found;
}

static int pick(const carrier_brief *brief, const struct fi_info **devices, int count,
                int chosen[MOST_PATHS]) {
    const char *file = brief->values->of[SETTING_TOPOLOGY_FILE].text;
    bus_id places[MOST_NICS];
    machine *host = NULL;
    for (int i = 0; i < count; i++)
        places[i] = bus_id_of(devices[i]);
    if (count > 1 && allfold_topology_create(file[0] ? file : NULL, &host) != ALLFOLD_OK)
        log_write(brief->log, LOG_WARN, "the nearest NIC is unknown: %s", allfold_last_error());
    nic_search search = {
        host,           places,        count,      host ? find_gpu() : (bus_id){""},
        brief->members, brief->origin, brief->size};
    int taken = nearest_nics(&search, chosen);
    allfold_topology_destroy(host);
    return taken;
}

static allfold_status add(nic_list *self, const struct fi_info *offer, size_t cache_bytes) {
    nic *grown = realloc(self->of, (size_t)(self->count + 1) * sizeof *grown);
    if (!grown)
        return error_no_memory();
    self->of = grown;
    grown[self->count] = (nic){.info = ofi.dupinfo(offer), .cache_bytes = cache_bytes};
    if (!grown[self->count].info)
        return error_no_memory();
    self->count++;
    return ALLFOLD_OK;
}

static allfold_status add_own(nic_list *self, const carrier_brief *brief,
                              const struct fi_info *offers) {
    const char *filter = brief->values->of[SETTING_RDMA_DEVICES].text;
    size_t cache_bytes = (size_t)brief->values->of[SETTING_RDMA_CACHE].number;
    const struct fi_info *devices[MOST_NICS];
    address own;
    int chosen[MOST_PATHS], count = list_devices(offers, filter, devices);
    if (count == 0)
        return refuse_filter(offers, filter);
    self->follows_sockets = !filter[0] && address_of(offers, &own) && !bus_id_of(offers).chars[0] &&
                            !strstr(offers->fabric_attr->prov_name, "verbs");
    if (self->follows_sockets) {
        for (const struct fi_info *offer = offers; offer; offer = offer->next)
            if (is_usable(offer, offers))
                TRY(add(self, offer, cache_bytes));
        return ALLFOLD_OK;
    }
    count = pick(brief, devices, count, chosen);
    for (int i = 0; i < count; i++)
        TRY(add(self, devices[chosen[i]], cache_bytes / (size_t)count));
    /* Here it may block. */
    for (int i = 0; i < count; i++)
        TRY(nic_open(&self->of[i]));
    return ALLFOLD_OK;
}

allfold_status nics_discover(const carrier_brief *brief, nic_list *found) {
    struct fi_info *offers = NULL;
    nic_list made = {0};
    ofi_guard guard;
    ofi_guard_begin(&guard);
    allfold_status status = find_offers(brief->values->of[SETTING_RDMA_PROVIDER].text, &offers);
    ofi_guard_end(&guard);
    if (status != ALLFOLD_OK)
        return status;
    status = add_own(&made, brief, offers);
    ofi.freeinfo(offers);
    if (status == ALLFOLD_OK)
        *found = made;
    else
        nics_free(&made);
    return status;
}

void nics_free(nic_list *self) {
    for (int i = 0; i < self->count; i++) {
        nic_close(&self->of[i]);
        ofi.freeinfo(self->of[i].info);
    }
    free(self->of);
}

void nics_tell(const nic_list *self, text *out) {
    text_add(out, "the provider %s", self->of->info->fabric_attr->prov_name);
    for (int i = 0; !self->follows_sockets && i < self->count; i++)
        text_add(out, "%s %s", i ? "," : " on", nic_name(&self->of[i]));
}

void nics_make_room(nic_list *self) {
    struct rlimit locked;
    if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0 && locked.rlim_cur == RLIM_INFINITY)
        return;
    for (nic *each = self->of; each < self->of + self->count; each++)
        for (int use = 0; use < PURPOSES; use++)
            if (each->pins[use])
                pins_shed(each->pins[use]);
}

nic *nics_choose(const nic_list *self, const wire_order *order) {
    if (!self->follows_sockets)
        return &self->of[order->path % self->count];
    address wanted = socket_address(order->fd), own;
    for (int i = 0; i < self->count; i++)
        if (address_of(self->of[i].info, &own) &&
            memcmp(own.bytes, wanted.bytes, sizeof own.bytes) == 0)
            return &self->of[i];
    return NULL;
}
