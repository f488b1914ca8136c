/* Each squad of ranks sends its data to the aggregation service once, and gets the result once.
 *
 * A chunk belongs to one team. That team's member in each squad combines what the squad has of the
 * chunk, and hands the result round. All lanes take the chunks in one order, and data never flows
 * to an earlier lane, so nothing can deadlock. */
#include "algorithms/aggregate.h"

#include "algorithms/steps.h"
#include "plan/service.h"
#include "topology/squads.h"

enum { GIVE_LANE, SEND_LANE, RECEIVE_LANE, TAKE_LANE };
enum { EVERYBODY = -1 };

typedef struct aggregation {
    allfold_plan *plan;
    squads squads;
    int rank, squad, teams;
    const int *mates, *end; /* the ranks of that squad */
    bool is_near;           /* they are all that share memory */
} aggregation;

/* One chunk's way. */
typedef struct passage {
    int chunk, team;
    int member;       /* of this squad */
    int giver, taker; /* a rank, or EVERYBODY */
} passage;

static bool is_here(const aggregation *self, int rank) {
    return rank == EVERYBODY || self->squads.of[rank] == self->squad;
}

/* Whether what goes to all mates is written once. */
static bool publishes(const aggregation *self) {
    return self->is_near && self->end - self->mates > 2;
}

static void keep_near(allfold_plan *plan) {
    if (plan->status == ALLFOLD_OK)
        plan->operands[plan->operand_count - 1].near = true;
}

static void send_to_mates(const aggregation *self, int lane, allfold_form form) {
    if (publishes(self)) {
        allfold_step_publish(self->plan, lane, form);
        keep_near(self->plan);
        return;
    }
    for (const int *mate = self->mates; mate < self->end; mate++)
        if (*mate != self->rank)
            allfold_step_send(self->plan, *mate, lane, form);
}

static void receive_with_mates(const aggregation *self, int from, allfold_form form) {
    if (!publishes(self)) {
        allfold_step_receive(self->plan, from, form);
        return;
    }
    allfold_step_collect(self->plan, from, form);
    keep_near(self->plan);
}

static void offer(const aggregation *self, const passage *trip, allfold_form form, bool takes) {
    bool streams = aggregate_streams(self->plan->request.recipe);
    service_send(self->plan, (service_port){trip->team, form, takes, streams});
}

/* ---- Towards the service ---- */

static void combine(const aggregation *self, const passage *trip) {
    allfold_plan *plan = self->plan;
    if (self->rank != trip->member) {
        steps_send(plan, GIVE_LANE, one_chunk(trip->chunk), IN_INPUT, trip->member, SEND_LANE);
        return;
    }
    allfold_form form = form_of_inputs((int)(self->end - self->mates));
    if (form == ALLFOLD_FORM_PARTIAL && plan->request.narrow)
        form = FORM_ROUNDED;
    steps_begin(plan, SEND_LANE, one_chunk(trip->chunk), form);
    for (const int *mate = self->mates; mate < self->end; mate++) {
        if (*mate == self->rank)
            steps_read(plan, IN_INPUT, trip->chunk);
        else
            allfold_step_receive(plan, *mate, ALLFOLD_FORM_INPUT);
    }
    offer(self, trip, form, is_here(self, trip->taker));
}

/* The giver's squad does not wait for the service's answer. A root gives chunks as a member and
 * not, and only one lane may send on its links. */
static void spread(const aggregation *self, const passage *trip) {
    allfold_plan *plan = self->plan;
    bool gives = self->rank == trip->giver, is_member = self->rank == trip->member;
    bool gives_aside = gives && !is_member && collective_has_blocks(plan->row);
    steps_begin(plan, gives_aside ? GIVE_LANE : SEND_LANE, one_chunk(trip->chunk),
                ALLFOLD_FORM_INPUT);
    if (gives) {
        steps_read(plan, IN_INPUT, trip->chunk);
        send_to_mates(self, SEND_LANE, ALLFOLD_FORM_INPUT);
    } else {
        receive_with_mates(self, trip->giver, ALLFOLD_FORM_INPUT);
    }
    steps_write(plan, IN_OUTPUT, trip->chunk);
    if (is_member)
        offer(self, trip, ALLFOLD_FORM_INPUT, false);
}

/* ---- Back from it ---- */

static void deliver(const aggregation *self, const passage *trip, bool takes) {
    allfold_plan *plan = self->plan;
    bool keeps = takes && (trip->taker == EVERYBODY || trip->taker == self->rank);
    allfold_form form = takes ? ALLFOLD_FORM_FINAL : ALLFOLD_FORM_SIGNAL;
    if (self->rank != trip->member && !keeps)
        return;
    steps_begin(plan, self->rank == trip->member ? RECEIVE_LANE : TAKE_LANE, one_chunk(trip->chunk),
                form);
    if (self->rank == trip->member)
        service_receive(plan, trip->team, form);
    else if (trip->taker == EVERYBODY)
        receive_with_mates(self, trip->member, form);
    else
        allfold_step_receive(plan, trip->member, form);
    if (keeps)
        steps_write(plan, IN_OUTPUT, trip->chunk);
    if (self->rank != trip->member || !takes)
        return;
    if (trip->taker == EVERYBODY)
        send_to_mates(self, TAKE_LANE, form);
    else if (!keeps)
        allfold_step_send(plan, trip->taker, TAKE_LANE, form);
}

/* ---- The whole ---- */

static void add_passage(const aggregation *self, int chunk) {
    const allfold_plan *plan = self->plan;
    int one = collective_has_blocks(plan->row) ? chunk : plan->request.root;
    passage trip = {chunk, chunk % self->teams, 0, EVERYBODY, EVERYBODY};
    trip.member = squads_member(&self->squads, self->squad, trip.team);
    if (!plan->row->reduces)
        trip.giver = one;
    else if (plan->row->pattern != ALLFOLD_ALLREDUCE)
        trip.taker = one;
    bool gives = is_here(self, trip.giver);
    if (plan->row->reduces) {
        combine(self, &trip);
    } else if (gives) {
        spread(self, &trip);
    } else if (self->rank == trip.member) {
        steps_begin(self->plan, SEND_LANE, one_chunk(chunk), ALLFOLD_FORM_SIGNAL);
        offer(self, &trip, ALLFOLD_FORM_SIGNAL, true);
    }
    deliver(self, &trip, plan->row->reduces ? is_here(self, trip.taker) : !gives);
}

static bool is_memory_group(const aggregation *self) {
    const fabric *joined = self->plan->request.fabric;
    for (int rank = 0; rank < joined->size; rank++)
        if ((joined->memory_groups[rank] == joined->memory_groups[self->rank]) !=
            (self->squads.of[rank] == self->squad))
            return false;
    return true;
}

static allfold_status aggregate(allfold_plan *plan) {
    const plan_request *request = &plan->request;
    if (!service_applies(request->fabric) || !aggregate_serves(request->collective))
        return allfold_plan_refuse(plan, "it needs ALLFOLD_AGG, and ranks on several hosts");
    aggregation self = {.plan = plan, .rank = request->rank};
    TRY(squads_open(&self.squads, request->fabric));
    plan->aggregated = true;
    self.squad = self.squads.of[self.rank];
    self.teams = aggregate_streams(request->recipe) ? self.squads.teams : 1;
    self.mates = &self.squads.ranks[self.squads.starts[self.squad]];
    self.end = self.mates + squads_size(&self.squads, self.squad);
    self.is_near = is_memory_group(&self);
    if (!collective_has_blocks(plan->row))
        allfold_plan_set_chunks(plan, self.teams);
    for (int chunk = 0; chunk < plan->chunks; chunk++)
        add_passage(&self, chunk);
    squads_close(&self.squads);
    return ALLFOLD_OK;
}

bool aggregate_serves(allfold_collective collective) {
    const uint32_t served = SERVES(ALLREDUCE) | SERVES(REDUCE) | SERVES(BROADCAST) |
                            SERVES(REDUCE_SCATTER) | SERVES(ALLGATHER);
    return served & COLLECTIVE_BIT(collective_rows[collective].pattern);
}

/* It claims no collective here, since what it serves depends on more than the ranks. */
const algorithm_row aggregate_row = {
    .name = "aggregate",
    .summary = "each host sends its data once, to the aggregation service of ALLFOLD_AGG",
    .build = aggregate,
    .is_modelled = true};
