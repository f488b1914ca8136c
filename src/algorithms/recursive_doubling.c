/* In each round a rank hands all that it has to one that is twice as far away as the last. */
#include "algorithms/butterfly.h"
#include "algorithms/table.h"

enum { LANE };

/* Before the round of distance `span`, a rank has combined the span - 1 ranks before it. */
static int inputs_before(int rank, int span) {
    return rank < span ? rank : span - 1;
}

static store prefix_store(int inputs) {
    return in_scratch(form_of_inputs(inputs), inputs == 1);
}

static void read_prefix(allfold_plan *plan, int span) {
    int inputs = inputs_before(allfold_plan_rank(plan), span);
    if (inputs > 0)
        steps_read(plan, prefix_store(inputs), 0);
}

static void send_prefix(allfold_plan *plan, int rank, int span) {
    allfold_form form = form_of_inputs(inputs_before(rank, span) + 1);
    steps_begin(plan, LANE, one_chunk(0), form);
    read_prefix(plan, span);
    steps_read(plan, IN_INPUT, 0);
    allfold_step_send(plan, rank + span, LANE, form);
}

static void begin_prefix(allfold_plan *plan, int rank, int span, allfold_form result) {
    steps_begin(plan, LANE, one_chunk(0), result);
    if (rank >= span)
        allfold_step_receive(plan, rank - span,
                             form_of_inputs(inputs_before(rank - span, span) + 1));
    read_prefix(plan, span);
}

/* Hillis and Steele's scan. A rank keeps the prefix without its own input, which serves both scans.
 * Its last round writes the output, which in place is the input. */
static void scan(allfold_plan *plan, bool inclusive) {
    int rank = allfold_plan_rank(plan), size = allfold_plan_size(plan), span = 1;
    for (;; span *= 2) {
        if (rank + span < size)
            send_prefix(plan, rank, span);
        if (rank < 2 * span && rank + 2 * span >= size)
            break;
        if (rank >= span) {
            store to = prefix_store(inputs_before(rank, 2 * span));
            begin_prefix(plan, rank, span, to.form);
            steps_write(plan, to, 0);
        }
    }
    if (!inclusive && rank == 0)
        return;
    begin_prefix(plan, rank, span, ALLFOLD_FORM_FINAL);
    if (inclusive)
        steps_read(plan, IN_INPUT, 0);
    steps_write(plan, IN_OUTPUT, 0);
}

static allfold_status recursive_doubling(allfold_plan *plan) {
    allfold_collective collective = allfold_plan_collective(plan);
    butterfly self = butterfly_open(plan, false);
    if (collective == ALLFOLD_ALLREDUCE) {
        butterfly_reduce(&self, IN_OUTPUT);
        butterfly_hand_back(&self);
    } else if (collective == ALLFOLD_ALLGATHER) {
        butterfly_all_gather(&self);
    } else {
        scan(plan, collective == ALLFOLD_SCAN);
    }
    return ALLFOLD_OK;
}

const algorithm_row recursive_doubling_row = {
    .name = "recursive_doubling",
    .summary = "whole messages over doubling distances: the fewest rounds",
    .build = recursive_doubling,
    .collectives = SERVES(ALLREDUCE) | SERVES(ALLGATHER) | SERVES_SCANS,
    .canonical = SERVES(ALLREDUCE) | SERVES_SCANS,
    .streams = SERVES(ALLGATHER),
    .funnels = true,
    .is_modelled = true};
