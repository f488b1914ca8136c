/* Adds up what the control plane, the transports and the executor allocate for one rank. */
#include "exec/needs.h"

#include <poll.h>

#include "control/overhead.h"
#include "exec/engine_state.h"
#include "transport/stream/stream.h"
#include "transport/tcp/framing.h"

#define PAGE_BYTES (4 * KIB)

static size_t count_table_bytes(const fabric *joined) {
    size_t of_fabric = FABRIC_ROWS * sizeof(int);
    size_t of_executor = sizeof(buffer_pair) + 2 * sizeof(extent) + 2 * sizeof(bool);
    size_t of_shm = sizeof(hub_heap) + 2 * sizeof(int);
    size_t of_streams = joined->networked ? 2 * sizeof(stream *) + 2 * sizeof(circuit *) : 0;
    return (size_t)joined->size * (of_fabric + of_executor + of_shm + of_streams) +
           (size_t)transports_most_polls(joined->size) * sizeof(struct pollfd) + sizeof(engine);
}

static size_t count_plan_bytes(const sim_demand *demand) {
    const allfold_plan *plan = demand->plan;
    return (size_t)plan->step_count * (sizeof(step) + sizeof(route_step)) +
           (size_t)plan->operand_count * sizeof(operand) + (size_t)plan->list_length * sizeof(int) +
           demand->ports * (sizeof(port) + sizeof(void *) + 2 * sizeof(bool));
}

static size_t count_parcel_bytes(const sim_link *link) {
    return MIN(link->messages, stream_credits(0)) *
           round_up(sizeof(parcel) + link->largest_bytes, PAGE_BYTES);
}

/* Takes the links to one peer over the network, and returns where they end. */
static const sim_link *add_stream(const sim_demand *demand, const sim_link *first, sim_needs *sum) {
    const int *hosts = demand->fabric->groups[ALLFOLD_LEVEL_HOST];
    const sim_link *link = first, *end = demand->links + demand->link_count;
    bool spreads = false;
    for (; link < end && link->peer == first->peer; link++) {
        spreads |= link->largest_bytes >= LAYOUT_SPREAD_BYTES;
        sum->bytes[MEMORY_NETWORK] += count_parcel_bytes(link);
    }
    spreads &= hosts[first->peer] != hosts[demand->plan->request.rank];
    size_t wires = spreads ? (size_t)MIN(MAX(demand->fabric->rails, 1), MOST_PATHS) : 1;
    sum->connections[CONNECTIONS_DATA] += wires;
    sum->bytes[MEMORY_NETWORK] += sizeof(stream) + sizeof(circuit) + wires * sizeof(framing);
    return link;
}

/* The same for a peer in shared memory, or for the rank's publications. */
static const sim_link *add_boxes(const sim_demand *demand, const sim_link *first, int near,
                                 sim_needs *sum) {
    const sim_link *link = first, *end = demand->links + demand->link_count;
    size_t largest = 0;
    for (; link < end && link->peer == first->peer; link++) {
        if (!link->outgoing)
            continue;
        largest = MAX(largest, link->largest_bytes);
        sum->bytes[MEMORY_SHARED] += box_resident_bytes(near, link->largest_bytes);
    }
    if (first->peer != demand->plan->request.rank || near == 2)
        sum->bytes[MEMORY_SHARED] += box_traded_bytes(largest);
    return link;
}

sim_needs allfold_private_needs_assess(const sim_demand *demand) {
    const fabric *joined = demand->fabric;
    const int *groups = joined->memory_groups;
    int rank = demand->plan->request.rank, near = 0;
    for (int other = 0; other < joined->size; other++)
        near += groups[other] == groups[rank];
    overhead control = overhead_of_job(joined->size);
    sim_needs sum = {.connections[CONNECTIONS_CONTROL] = control.connections,
                     .bytes = {[MEMORY_TABLES] = control.bytes + count_table_bytes(joined),
                               [MEMORY_PLAN] = count_plan_bytes(demand),
                               [MEMORY_SCRATCH] = demand->scratch_bytes}};
    for (const sim_link *link = demand->links; link < demand->links + demand->link_count;)
        link = groups[link->peer] == groups[rank] ? add_boxes(demand, link, near, &sum)
                                                  : add_stream(demand, link, &sum);
    return sum;
}
