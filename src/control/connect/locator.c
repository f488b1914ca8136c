/* Where a rank listens: its row of the table, and what this rank makes of another's. */
#include "control/connect/locator.h"

#include "base/util.h"
#include "control/job_state.h"
#include "net/socket.h"

enum { NIC_BITS = 6, ADDRESS_BYTES = ADDRESS_BITS / 8 };

typedef struct packed_outlet {
    uint8_t tail; /* so many last bytes of the address follow; 0 ends the list */
    uint8_t prefix, grade, kind_and_nic;
} packed_outlet;

void locator_pack(locator *row, const outlet_list *list) {
    address last = address_loopback(0);
    size_t used = 0;
    for (int i = 0; i < list->count; i++) {
        const outlet *next = &list->of[i];
        int shared = MIN(address_common_bits(&last, &next->at) / 8, ADDRESS_BYTES - 1);
        packed_outlet head = {(uint8_t)(ADDRESS_BYTES - shared), next->prefix, next->grade,
                              (uint8_t)(next->kind << NIC_BITS | next->nic)};
        if (used + sizeof head + head.tail > sizeof row->outlets)
            continue;
        memcpy(row->outlets + used, &head, sizeof head);
        memcpy(row->outlets + used + sizeof head, next->at.bytes + shared, head.tail);
        used += sizeof head + head.tail;
        last = next->at;
    }
}

outlet_list locator_unpack(const locator *row) {
    outlet_list list = {0};
    address at = address_loopback(row->port);
    packed_outlet head;
    for (size_t used = 0; used + sizeof head <= sizeof row->outlets && list.count < MOST_OUTLETS;
         used += head.tail) {
        memcpy(&head, row->outlets + used, sizeof head);
        used += sizeof head;
        if (head.tail == 0 || head.tail > MIN(ADDRESS_BYTES, sizeof row->outlets - used))
            break;
        memcpy(at.bytes + ADDRESS_BYTES - head.tail, row->outlets + used, head.tail);
        list.of[list.count++] = (outlet){.at = at,
                                         .prefix = head.prefix,
                                         .grade = head.grade,
                                         .kind = head.kind_and_nic >> NIC_BITS,
                                         .nic = head.kind_and_nic % (1 << NIC_BITS)};
    }
    return list;
}

bool locator_is_near(const overlay *owner, int origin) {
    return locator_of(owner, origin)->stack == locator_of(owner, owner->rank)->stack;
}

/* Rank 0 reaches the rendezvous by loopback, which stands for whichever address others used. That
 * one may have been left out, so with a filter loopback serves only when there is nothing else. */
static outlet find_safe(const venue *place, const address *own) {
    const outlet *listed = outlet_find(&place->outlets, own);
    if (place->is_filtered && (!listed || listed->kind == OUTLET_LOOPBACK))
        return place->outlets.of[0];
    outlet safe = listed ? *listed : (outlet){.prefix = ADDRESS_BITS, .kind = OUTLET_SPARE};
    safe.at = *own;
    return safe;
}

static outlet_list put_first(outlet safe, const outlet_list *all) {
    outlet_list list = {{safe}, 1};
    for (int i = 0; i < all->count && list.count < MOST_OUTLETS; i++)
        if (all->of[i].kind != OUTLET_LOOPBACK && !outlet_find(&list, &all->of[i].at))
            list.of[list.count++] = all->of[i];
    return list;
}

/* No error, since the ranks may share a host and have their unique id from another. */
static void keep_to_loopback(overlay *owner, const address *own, const address *reached) {
    owner->bearings.reached = owner->bearings.own.of[0].at;
    if (!address_is_loopback(own) && address_common_bits(own, reached) < ADDRESS_BITS)
        log_write(&owner->log, LOG_WARN,
                  "ALLFOLD_IFNAME is \"%.100s\", which leaves only loopback, so no other host can "
                  "reach this rank; add the interface of %s",
                  owner->values->of[SETTING_IFNAME].text, address_format_host(own).chars);
}

allfold_status locator_publish(overlay *owner, const venue *place, const address *own,
                               const address *reached, locator *row) {
    bearings *here = &owner->bearings;
    *here =
        (bearings){put_first(find_safe(place, own), &place->outlets), place->is_filtered, *reached};
    address at = here->own.of[0].at;
    if (here->is_filtered && address_is_loopback(&at))
        keep_to_loopback(owner, own, reached);
    if (here->own.count > 1 || !(here->is_filtered || place->loopback_only))
        at = address_any(0);
    TRY(socket_listen_within(owner->values->of[SETTING_PORT_RANGE].number, 0, &at,
                             &owner->listener));
    *row = (locator){.stack = place->stack, .port = at.port};
    locator_pack(row, &here->own);
    TRY(auth_random(&row->local_name, sizeof row->local_name));
    owner->local_listener = socket_listen_local(row->local_name);
    return owner->local_listener < 0 ? socket_error("open a Unix socket") : ALLFOLD_OK;
}

const locator *locator_of(const overlay *owner, int origin) {
    return &owner->endpoints[origin].locator;
}

/* A rank that gave a loopback address is on the host of the rendezvous. */
outlet_list locator_view_row(const overlay *owner, const locator *row) {
    outlet_list list = locator_unpack(row);
    address *safe = &list.of[0].at;
    if (address_is_loopback(safe) && !address_is_loopback(&owner->bearings.reached))
        memcpy(safe->bytes, owner->bearings.reached.bytes, sizeof safe->bytes);
    return list;
}

outlet_list locator_view(const overlay *owner, int origin) {
    return locator_view_row(owner, locator_of(owner, origin));
}
