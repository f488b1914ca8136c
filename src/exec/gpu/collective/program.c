/* Binds the plans of a crew to inboxes and wharves, in the form that the kernel reads. */
#include <stdlib.h>

#include "exec/gpu/collective/wiring.h"

/* A step's ports lie in this order. */
enum { SOURCES, AWAITED_SIGNALS, DESTINATIONS, OWN_SIGNALS, PORT_ROLES };

typedef struct binder {
    const site *site;
    const score *score;
    wiring *near;
    int index;     /* of the rank whose plan is bound */
    bool is_alone; /* all near ranks run in this kernel, whose end they all wait for */
    bool is_unlinked;
    program *head;
    program_step *steps;
    program_port *ports;
} binder;

static int find_near(const site *place, int rank) {
    int index = 0;
    while (place->near[index].rank != rank)
        index++;
    return index;
}

static uint8_t find_holding(const collective_row *row, allfold_buffer buffer) {
    if (row->holds[buffer] != HOLDS_BLOCKS)
        return row->holds[buffer] == HOLDS_MESSAGE ? HAS_MESSAGE : HAS_OWN_BLOCK;
    if (row->pattern != ALLFOLD_ALLTOALL)
        return HAS_BLOCKS;
    return buffer == ALLFOLD_BUFFER_INPUT ? HAS_BLOCKS_AHEAD : HAS_BLOCKS_BEHIND;
}

static program_port bind_buffer(const binder *self, const step *from, const operand *item) {
    const wiring *own = &self->near[self->index];
    program_port made = {.rank = (uint32_t)item->rank,
                         .kind = (uint8_t)item->buffer,
                         .form = (uint8_t)item->form,
                         .near = (uint8_t)find_near(self->site, item->rank)};
    if (item->buffer == ALLFOLD_BUFFER_SCRATCH) {
        made.slots = self->site->near[self->index].inbox + INBOX_HEAD_BYTES;
        made.unit = own->first_scratch + (uint32_t)operand_scratch_chunk(item, from, 0);
    } else {
        made.holding = find_holding(own->plan->row, item->buffer);
    }
    return made;
}

static cuda_address cell_in(const binder *self, cuda_address cells, uint32_t index) {
    return cells + index * self->score->cell_stride * sizeof(cell);
}

static void bind_far(const binder *self, const wire *own, program_port *made) {
    const cuda_address wharf = self->site->near[self->index].wharf;
    const size_t stride = wharf_stride(self->near[self->index].needs.far_links) * sizeof(cell);
    made->kind = PORT_FAR_LINK;
    made->post = wharf + (2 * own->cell + !own->link.outgoing) * stride;
    made->watch = wharf + (2 * own->cell + own->link.outgoing) * stride;
    made->slots = wharf + WHARF_HEAD_BYTES;
    made->unit = own->cell;
}

/* A receiver may take a message as a signal whatever it has, and then is sent no more than that. */
static allfold_form find_wanted_form(const allfold_plan *theirs, int sender, wire *own) {
    for (; own->next_step < theirs->step_count; own->next_step++) {
        const step *each = &theirs->steps[own->next_step];
        const operand *items = plan_operands(theirs, each);
        for (const operand *item = items; item < items + each->operand_count; item++) {
            if (item->kind != OPERAND_BUFFER && !item->written && item->rank == sender &&
                operand_link_id(item) == own->link.id) {
                own->next_step++;
                return item->form;
            }
        }
    }
    return ALLFOLD_FORM_SIGNAL;
}

/* Returns false for a link that the kernel can do without. Each end's cell lies with the other. */
static bool bind_near(const binder *self, wire *own, program_port *made) {
    const near_rank *me = &self->site->near[self->index];
    const int index = find_near(self->site, own->link.peer);
    const near_rank *peer = &self->site->near[index];
    const bool outgoing = own->link.outgoing;
    const wire *theirs = wiring_find(&self->near[index], me->rank, own->link.id, !outgoing);
    const wire *incoming = outgoing ? theirs : own;
    if (!theirs || (self->is_alone && !incoming->is_needed))
        return false;
    const cuda_address here = peer->is_mapped ? me->inbox : me->host_inbox;
    const cuda_address there = peer->is_mapped ? peer->inbox : peer->host_inbox;
    made->kind = PORT_LINK;
    if (!outgoing || incoming->has_data)
        made->watch = cell_in(self, here + offsetof(inbox, cells), own->cell);
    if (outgoing || incoming->has_data)
        made->post = cell_in(self, there + offsetof(inbox, cells), theirs->cell);
    made->slots = (outgoing ? there : here) + INBOX_HEAD_BYTES;
    made->unit = incoming->unit;
    made->flagged = incoming->flagged + made->message;
    if (outgoing && find_wanted_form(self->near[index].plan, me->rank, own) == ALLFOLD_FORM_SIGNAL)
        made->form = ALLFOLD_FORM_SIGNAL;
    return true;
}

static bool bind_link(const binder *self, const step *from, const operand *item, int peer,
                      program_port *made) {
    wire *own = wiring_find(&self->near[self->index], peer, operand_link_id(item), item->written);
    *made = (program_port){.message = own->bound,
                           .per_tile = own->link.per_tile,
                           .rank = (uint32_t)peer,
                           .form = (uint8_t)item->form};
    own->bound += (uint32_t)from->chunks;
    if (!own->is_far)
        return bind_near(self, own, made);
    bind_far(self, own, made);
    return true;
}

typedef struct port_list {
    program_port ports[STEP_MOST_PORTS + 1];
    uint8_t roles[STEP_MOST_PORTS + 1];
    int count;
} port_list;

static allfold_status list_ports(const binder *self, const step *from, port_list *list) {
    const allfold_plan *plan = self->near[self->index].plan;
    const operand *items = plan_operands(plan, from);
    list->count = 0;
    for (const operand *item = items; item < items + from->operand_count; item++) {
        for (int peer = operand_next_peer(plan, item, 0); peer >= 0;
             peer = operand_next_peer(plan, item, peer + 1)) {
            program_port *made = &list->ports[list->count];
            if (item->kind == OPERAND_BUFFER)
                *made = bind_buffer(self, from, item);
            else if (!bind_link(self, from, item, peer, made))
                continue;
            list->roles[list->count] = 2 * item->written + (made->form == ALLFOLD_FORM_SIGNAL);
            if (++list->count > STEP_MOST_PORTS)
                return error_set(ALLFOLD_ERR_UNSUPPORTED,
                                 "a step on a GPU has at most %d sources and destinations; name "
                                 "another algorithm",
                                 STEP_MOST_PORTS);
        }
    }
    return ALLFOLD_OK;
}

/* A rank knows a shared count also of a block that it only passes on. */
static allfold_buffer find_counted(const allfold_plan *plan, const program_port *source) {
    if (plan->row->counts != COUNTS_PRIVATE)
        return plan->row->holds[0] == HOLDS_BLOCKS ? ALLFOLD_BUFFER_INPUT : ALLFOLD_BUFFER_OUTPUT;
    return source->kind == PORT_INPUT ? ALLFOLD_BUFFER_INPUT : ALLFOLD_BUFFER_OUTPUT;
}

static void add_step(binder *self, const step *from, const port_list *list) {
    const allfold_plan *plan = self->near[self->index].plan;
    program *head = self->head;
    uint16_t counts[PORT_ROLES] = {0};
    const uint32_t first_port = head->port_count;
    for (int role = 0; role < PORT_ROLES; role++) {
        for (int i = 0; i < list->count; i++) {
            if (list->roles[i] == role) {
                self->ports[head->port_count++] = list->ports[i];
                counts[role]++;
            }
        }
    }
    program_step *made = &self->steps[head->step_count++];
    *made = (program_step){.first = (uint32_t)from->first,
                           .chunks = (uint32_t)from->chunks,
                           .list = from->list,
                           .first_port = first_port,
                           .sources = counts[SOURCES],
                           .reads = counts[SOURCES] + counts[AWAITED_SIGNALS],
                           .destinations = counts[DESTINATIONS],
                           .ports = (uint16_t)list->count,
                           .result = (uint8_t)from->result,
                           .copies = from->copies,
                           .waits = from->waits};
    made->counted = (uint8_t)find_counted(plan, &self->ports[first_port]);
    made->counted_holding = find_holding(plan->row, made->counted);
    for (int lane = 0; lane < PLAN_LANES; lane++)
        made->after[lane] = (uint32_t)from->after[lane];
}

/* Steps keep their places, which other lanes count. Only those at a lane's end that have lost all
 * their links are left out. */
static void set_lanes(const binder *self) {
    const allfold_plan *plan = self->near[self->index].plan;
    program *head = self->head;
    bool any_waits = false;
    for (int i = 0; i < plan->step_count; i++)
        any_waits |= plan->steps[i].waits;
    for (int lane = 0; lane < plan->lanes; lane++) {
        int length = plan->lane_length[lane];
        while (!any_waits && length > 0 &&
               self->steps[plan->lane_first[lane] + length - 1].ports == 0)
            length--;
        head->lane_first[lane] = (uint32_t)plan->lane_first[lane];
        head->lane_length[lane] = (uint32_t)length;
        head->lanes = length > 0 ? (uint32_t)lane + 1 : head->lanes;
    }
}

static allfold_status bind_plan(binder *self, port_list *list, size_t *bytes) {
    const wiring *own = &self->near[self->index];
    const allfold_plan *plan = own->plan;
    program *head = self->head;
    *head = (program){.chunks = (uint32_t)plan->chunks,
                      .blocks = (uint32_t)plan->blocks,
                      .has_scratch = plan->scratch_chunks > 0};
    self->steps = (program_step *)(head + 1);
    self->ports = (program_port *)(self->steps + plan->step_count);
    for (const step *each = plan->steps; each < plan->steps + plan->step_count; each++) {
        TRY(list_ports(self, each, list));
        add_step(self, each, list);
    }
    set_lanes(self);
    program_move *moves = (program_move *)(self->ports + head->port_count);
    for (size_t i = 0; own->moves && i < own->needs.moves; i++)
        if (self->steps[own->moves[i].step].ports > 0)
            moves[head->move_count++] = own->moves[i];
    for (uint32_t i = 0; i < head->port_count; i++)
        self->is_unlinked &= self->ports[i].kind < PORT_SCRATCH;
    int *lists = (int *)(moves + head->move_count);
    for (int i = 0; i < plan->list_length; i++)
        lists[i] = plan->lists[i];
    *bytes = MAX(*bytes, round_up((size_t)((char *)(lists + plan->list_length) - (char *)head),
                                  PACKET_BYTES));
    return ALLFOLD_OK;
}

static allfold_status bind_crew(collectives *owner, binder *self, char *room, size_t stride,
                                score *made) {
    const site *place = self->site;
    port_list *list = (port_list *)(room + (size_t)place->crew_count * stride);
    size_t bytes = 0;
    void *contents = NULL;
    for (int i = 0; i < place->crew_count; i++) {
        self->index = place->crew[i];
        self->head = (program *)(room + (size_t)i * stride);
        TRY(bind_plan(self, list, &bytes));
        made->most_moves = MAX(made->most_moves, self->head->move_count);
    }
    TRY(shelf_add(&owner->shelf, (size_t)place->crew_count * bytes, &made->programs, &contents));
    for (size_t i = 0; i < (size_t)place->crew_count; i++)
        memcpy((char *)contents + i * bytes, room + i * stride, bytes);
    made->program_bytes = (uint32_t)bytes;
    made->is_unlinked = self->is_unlinked;
    return ALLFOLD_OK;
}

allfold_status program_compile(collectives *self, wiring *near, score *made) {
    const site *place = self->site;
    size_t stride = 0;
    for (int i = 0; i < place->crew_count; i++)
        stride = MAX(stride, near[place->crew[i]].needs.program_bytes);
    char *room = calloc(1, (size_t)place->crew_count * stride + sizeof(port_list));
    if (!room)
        return error_no_memory();
    binder binding = {.site = place,
                      .score = made,
                      .near = near,
                      .is_alone = self->is_alone,
                      .is_unlinked = self->is_alone};
    allfold_status status = bind_crew(self, &binding, room, stride, made);
    free(room);
    return status;
}
