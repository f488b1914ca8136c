/* Runs the optimiser when a program asks for it. */
#include "comm/group.h"
#include "comm/survive.h"
#include "select/offer.h"

static allfold_status check_report(const allfold_optimise_report *report) {
    if (report && report->struct_size < sizeof *report)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "struct_size is %zu; start from ALLFOLD_OPTIMISE_REPORT_INIT",
                         report->struct_size);
    return ALLFOLD_OK;
}

/* It blocks inside a group too. A refused call keeps its number, so that other ranks find out. */
allfold_status allfold_comm_optimise(allfold_comm *comm, allfold_optimise_report *report) {
    TRY(comm_check(comm));
    allfold_status status = check_report(report);
    task call = {.signature = {.sequence = watch_next_sequence(comm->history),
                               .collective = CALL_OPTIMISE,
                               .memory = ALLFOLD_HOST,
                               .refused = status != ALLFOLD_OK},
                 .timeout = comm->timeout};
    if (status == ALLFOLD_OK) {
        group_hand_over();
        survive_settle(comm);
        /* The algorithms that it times carry its number. */
        if (comm->aggregator &&
            agg_ask(comm->aggregator, call.signature.sequence, call.timeout) == AGG_OFFERS_ALL)
            call.named = offer_make(false);
    }
    watch_record(comm->history, &call.signature);
    if (status != ALLFOLD_OK)
        return error_set(status, "optimise #%u on rank %d: %s",
                         watch_call_number(call.signature.sequence), comm->rank,
                         allfold_last_error());
    tally_call(&comm->tally, CALL_OPTIMISE, 0);
    allfold_optimise_report told = {.struct_size = report ? report->struct_size : 0};
    TRY(engine_optimise(comm->engine, &call, &told));
    if (report)
        *report = told;
    return ALLFOLD_OK;
}
