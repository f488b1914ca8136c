/* Binds a plan's operands to links and buffers, once, so that a call only follows pointers. */
#include "exec/route.h"

#include <stdlib.h>

typedef struct binder {
    route *route;
    transports *links;
    buffer_pair *buffers;
    size_t ports; /* used so far; a port has at most one address */
    bool may_lend;
    bool may_stream;
} binder;

static bool is_publication(const operand *item) {
    return item->kind == OPERAND_BROADCAST && item->written;
}

static size_t count_ports(const allfold_plan *plan, const transports *links) {
    size_t count = (size_t)plan->operand_count;
    for (int i = 0; i < plan->operand_count; i++)
        if (is_publication(&plan->operands[i]) && !plan->operands[i].near)
            count += (size_t)(links->size - links->shm.count);
    return count;
}

static allfold_status add_link(binder *self, const operand *item, int peer) {
    port *made = &self->route->ports[self->ports++];
    int id = item->lane + (item->kind == OPERAND_BROADCAST ? LINK_FIRST_BROADCAST : 0);
    made->form = item->form;
    return transports_link(self->links, peer, id, item->written, &made->link);
}

static allfold_status add_sends(binder *self, const operand *item) {
    const transports *links = self->links;
    if (!is_publication(item))
        return add_link(self, item, item->rank);
    if (links->shm.count > 1)
        TRY(add_link(self, item, links->rank));
    for (int distance = 1; !item->near && distance < links->size; distance++) {
        int peer = (links->rank + distance) % links->size;
        if (!transports_is_near(links, peer))
            TRY(add_link(self, item, peer));
    }
    return ALLFOLD_OK;
}

static port *add_buffer(binder *self, const operand *item) {
    port *made = &self->route->ports[self->ports++];
    made->form = item->form;
    made->item = item;
    if (item->buffer == ALLFOLD_BUFFER_SCRATCH)
        return made;
    const allfold_plan *plan = self->route->plan;
    made->base = &self->buffers[item->rank].of[item->buffer];
    made->slot = collective_slot(plan->row, item->buffer, item->rank, self->links->size,
                                 item->chunk % plan->blocks);
    return made;
}

static allfold_status bind_links(binder *self, route_step *bound, const operand *items) {
    const operand *end = items + bound->step->operand_count;
    bound->receives = &self->route->ports[self->ports];
    for (const operand *item = items; item < end; item++)
        if (item->kind != OPERAND_BUFFER && !item->written)
            TRY(add_link(self, item, item->rank));
    bound->sends = &self->route->ports[self->ports];
    for (const operand *item = items; item < end; item++)
        if (item->kind != OPERAND_BUFFER && item->written)
            TRY(add_sends(self, item));
    bound->buffers = &self->route->ports[self->ports];
    return ALLFOLD_OK;
}

static bool is_own(const binder *self, const operand *item) {
    return item->kind == OPERAND_BUFFER && item->rank == self->links->rank &&
           item->buffer != ALLFOLD_BUFFER_SCRATCH;
}

/* Sources keep the plan's order, which is the order of combination. */
static void bind_sources(binder *self, route_step *bound, const operand *items, size_t first) {
    void **addresses = &self->route->addresses[first];
    bool *partial = &self->route->partial[first], *rounded = &self->route->rounded[first];
    port *receive = bound->receives;
    for (const operand *item = items; item < items + bound->step->operand_count; item++) {
        if (item->written)
            continue;
        port *source = item->kind == OPERAND_BUFFER ? add_buffer(self, item) : receive++;
        if (item->form == ALLFOLD_FORM_SIGNAL)
            continue;
        partial[bound->args.source_count] = item->form == ALLFOLD_FORM_PARTIAL;
        rounded[bound->args.source_count] = item->form == FORM_ROUNDED;
        if (item->form == FORM_ROUNDED)
            bound->args.rounded = rounded;
        source->address = &addresses[bound->args.source_count++];
        if (bound->step->copies && is_own(self, item))
            bound->lendable = source->address;
    }
    bound->args.sources = (const void *const *)addresses;
    bound->args.partial = partial;
}

static void bind_written(binder *self, route_step *bound, const operand *items, void **addresses,
                         bool scratch) {
    for (const operand *item = items; item < items + bound->step->operand_count; item++) {
        if (item->kind != OPERAND_BUFFER || !item->written ||
            (item->buffer == ALLFOLD_BUFFER_SCRATCH) != scratch)
            continue;
        void **address = add_buffer(self, item)->address = &addresses[bound->destinations++];
        if (is_own(self, item))
            bound->lendable = bound->own_output = address;
    }
}

static void bind_destinations(binder *self, route_step *bound, const operand *items,
                              void **addresses) {
    for (port *send = bound->sends; send < bound->buffers; send++) {
        if (send->form == ALLFOLD_FORM_SIGNAL || send->link->network)
            continue;
        send->address = &addresses[bound->destinations++];
        bound->box = &send->link->box;
    }
    bound->slots = bound->destinations;
    bind_written(self, bound, items, addresses, false);
    int outputs = bound->destinations;
    bind_written(self, bound, items, addresses, true);
    for (port *send = bound->sends; send < bound->buffers; send++) {
        if (send->form == ALLFOLD_FORM_SIGNAL || send->address)
            continue;
        send->lendable = self->may_lend && bound->lendable;
        if (!send->lendable)
            send->address = &addresses[bound->destinations++];
    }
    for (port *send = bound->sends; send < bound->buffers; send++) {
        bound->lent += send->lendable;
        if (send->lendable)
            send->address = &addresses[bound->destinations++];
    }
    bound->streamable = self->may_stream && bound->lent == 0 ? outputs : bound->slots;
    bound->args.destinations = addresses;
}

static void classify(binder *self, route_step *bound, void **unused) {
    int used = 0;
    for (const port *each = bound->buffers; each < bound->end; each++) {
        bound->touches |= each->item->rank != self->links->rank;
        used |= 1 << each->item->buffer;
    }
    const int both = 1 << ALLFOLD_BUFFER_INPUT | 1 << ALLFOLD_BUFFER_OUTPUT;
    bound->measured = used & both;
    bound->may_alias = bound->step->copies && bound->measured == both;
    bound->plain = !bound->touches && !self->links->far;
    for (port *each = bound->receives; each < bound->buffers; each++)
        if (each->form == ALLFOLD_FORM_SIGNAL)
            each->address = unused;
    bound->lands = bound->step->copies && bound->own_output == bound->args.destinations &&
                   bound->sends == bound->receives + 1 && bound->receives->link->network &&
                   bound->receives->form != ALLFOLD_FORM_SIGNAL;
}

static allfold_status bind_step(binder *self, route_step *bound, const step *from) {
    route *whole = self->route;
    const operand *items = plan_operands(whole->plan, from);
    /* Address 0 takes what signals yield. */
    size_t first = self->ports + 1;
    bound->step = from;
    bound->args.rounds = from->result == FORM_ROUNDED;
    bound->args.final = from->result == ALLFOLD_FORM_FINAL || bound->args.rounds;
    bound->args.ranks = self->links->size;
    TRY(bind_links(self, bound, items));
    bind_sources(self, bound, items, first);
    bind_destinations(self, bound, items,
                      &whole->addresses[first + (size_t)bound->args.source_count]);
    bound->end = &whole->ports[self->ports];
    classify(self, bound, &whole->addresses[0]);
    return ALLFOLD_OK;
}

static bool reads_output(const allfold_plan *plan) {
    for (const operand *item = plan->operands; item < plan->operands + plan->operand_count; item++)
        if (item->kind == OPERAND_BUFFER && item->buffer == ALLFOLD_BUFFER_OUTPUT && !item->written)
            return true;
    return false;
}

/* Whether a send that needs no message is listed after a step that does. Ranks that ran such steps
 * in turn could all wait for each other, until their spins are used up. */
static bool holds_back_a_send(const route *whole) {
    int awaited[PLAN_LANES] = {0}; /* each lane's steps up to its last that receives */
    for (int lane = 0; lane < whole->plan->lanes; lane++) {
        const route_step *steps = &whole->steps[whole->plan->lane_first[lane]];
        unsigned followed = 0;
        for (int i = 0; i < whole->plan->lane_length[lane]; i++) {
            if (steps[i].receives < steps[i].sends)
                awaited[lane] = i + 1;
            for (int earlier = 0; earlier < lane; earlier++)
                followed |= (unsigned)(steps[i].step->after[earlier] >= awaited[earlier])
                            << earlier;
            if (awaited[lane] == 0 && steps[i].sends < steps[i].buffers &&
                followed != (1U << lane) - 1)
                return true;
        }
    }
    return false;
}

static bool is_straight(const route *whole) {
    const allfold_plan *plan = whole->plan;
    bool straight = (plan->chunks == plan->blocks ||
                     (plan->blocks == 1 && plan->row->counts == COUNTS_EQUAL)) &&
                    plan->scratch_chunks == 0;
    for (int i = 0; i < plan->step_count; i++) {
        straight &= whole->steps[i].plain && plan->steps[i].chunks == 1;
        /* A step learns a count that varies from its buffers. */
        straight &= plan->row->counts == COUNTS_EQUAL || whole->steps[i].measured;
        for (int lane = plan->steps[i].lane; lane < PLAN_LANES; lane++)
            straight &= plan->steps[i].after[lane] == 0;
    }
    return straight && !holds_back_a_send(whole);
}

static allfold_status bind_plan(binder *self) {
    route *whole = self->route;
    const allfold_plan *plan = whole->plan;
    size_t ports = count_ports(plan, self->links) + 1;
    whole->steps = calloc((size_t)plan->step_count + 1, sizeof *whole->steps);
    whole->ports = calloc(ports, sizeof *whole->ports);
    whole->addresses = calloc(ports, sizeof *whole->addresses);
    whole->partial = calloc(ports, sizeof *whole->partial);
    whole->rounded = calloc(ports, sizeof *whole->rounded);
    if (!whole->steps || !whole->ports || !whole->addresses || !whole->partial || !whole->rounded)
        return error_no_memory();
    self->may_stream = !reads_output(plan);
    for (int i = 0; i < plan->step_count; i++)
        TRY(bind_step(self, &whole->steps[i], &plan->steps[i]));
    whole->straight = is_straight(whole);
    return ALLFOLD_OK;
}

allfold_status route_build(allfold_algorithm algorithm, const plan_request *request,
                           transports *links, buffer_pair *buffers, route **built) {
    route *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory();
    /* A peer that writes to this rank's buffers could not recall what has been lent of them. */
    binder binding = {.route = made,
                      .links = links,
                      .buffers = buffers,
                      .may_lend = !request->shared || !request->shared[request->rank]};
    allfold_status status = plan_build(algorithm, request, &made->plan);
    if (status == ALLFOLD_OK)
        status = bind_plan(&binding);
    if (status == ALLFOLD_OK)
        *built = made;
    else
        route_destroy(made);
    return status;
}

void route_destroy(route *self) {
    if (!self)
        return;
    free(self->rounded);
    free(self->partial);
    free(self->addresses);
    free(self->ports);
    free(self->steps);
    plan_destroy(self->plan);
    free(self);
}
