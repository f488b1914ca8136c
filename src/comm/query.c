/* Tells a program which algorithm and transports a call would use. */
#include "comm/query.h"

#include <stdio.h>

#include "algorithms/aggregate.h"
#include "base/text.h"
#include "comm/aggregation.h"
#include "comm/comm.h"
#include "plan/service.h"
#include "reduce/reduce.h"
#include "select/lesson.h"
#include "select/offer.h"

typedef struct usage {
    bool of[TRANSPORT_COUNT], service;
} usage;

static bool is_near(const allfold_comm *comm, int peer) {
    const int *groups = comm->choices->fabric->memory_groups;
    return groups[peer] == groups[comm->rank];
}

const char *allfold_comm_transport(const allfold_comm *comm, int peer) {
    if (comm_check(comm) != ALLFOLD_OK || peer < 0 || peer >= comm->size)
        return NULL;
    return peer == comm->rank ? "self" : engine_transport(comm->engine, peer);
}

static void note_transport(const char *name, usage *used) {
    for (size_t i = 0; name && i < TRANSPORT_COUNT; i++)
        used->of[i] |= strcmp(name, transport_names[i]) == 0;
}

static void note_plan(const allfold_comm *comm, const allfold_plan *plan, usage *used) {
    bool publishes = false, publishes_far = false;
    for (const operand *item = plan->operands; item < plan->operands + plan->operand_count;
         item++) {
        bool publication = item->kind == OPERAND_BROADCAST && item->written;
        publishes |= publication;
        publishes_far |= publication && !item->near;
        if (operand_is_service(plan, item))
            used->service = true;
        else
            note_transport(allfold_comm_transport(comm, item->rank), used);
    }
    for (int peer = 0; publishes && peer < comm->size; peer++)
        if (publishes_far || is_near(comm, peer))
            note_transport(allfold_comm_transport(comm, peer), used);
}

static allfold_status list_transports(const allfold_comm *comm, const call_shape *call, recipe of,
                                      allfold_choice *told) {
    plan_key key = plan_key_of(of, call);
    plan_request request = plan_key_request(&key, lesson_selector(comm->choices, of)->fabric);
    request.rank = comm->rank;
    allfold_plan *plan = NULL;
    usage used = {0};
    TRY(plan_build(algorithm_builder(of.algorithm, call->collective), &request, &plan));
    note_plan(comm, plan, &used);
    plan_destroy(plan);
    text names = {0};
    for (size_t i = 0; i < TRANSPORT_COUNT; i++)
        if (used.of[i])
            text_add(&names, "%s%s", names.length ? "," : "", transport_names[i]);
    if (used.service)
        text_add(&names, "%sagg", names.length ? "," : "");
    snprintf(told->transports, sizeof told->transports, "%.60s",
             names.length ? names.chars : "self");
    return ALLFOLD_OK;
}

static allfold_status read_data(size_t count, allfold_op op, call_shape *call) {
    const collective_row *row = &collective_rows[call->collective];
    size_t element = allfold_dtype_size(call->dtype);
    if (row->reduces) {
        reducer found;
        TRY(reduce_find(call->dtype, op, &found));
        call->widens = found.partial_bytes > found.element_bytes;
        call->may_round = reduce_may_round(call->dtype, op);
        call->ordered |= found.ordered;
    } else if (element == 0) {
        return error_set(ALLFOLD_ERR_ARGUMENT, "the data type, %d, is unknown", (int)call->dtype);
    }
    if (__builtin_mul_overflow(count, element, &call->bytes) || call->bytes > PTRDIFF_MAX)
        return error_set(ALLFOLD_ERR_ARGUMENT, "a count of %zu is more than memory can hold",
                         count);
    if (row->counts == COUNTS_PRIVATE)
        call->bytes = 0;
    return ALLFOLD_OK;
}

static allfold_status read_call(const allfold_comm *comm, size_t count, allfold_op op,
                                call_shape *call) {
    if (!allfold_collective_name(call->collective))
        return error_set(ALLFOLD_ERR_ARGUMENT, "the collective, %d, is unknown",
                         (int)call->collective);
    if (!collective_is_rooted(&collective_rows[call->collective]))
        call->root = 0;
    if (call->root < 0 || call->root >= comm->size)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the root is %d, but the ranks are 0 to %d",
                         call->root, comm->size - 1);
    call->ordered = comm->choices->reproducible;
    if (call->collective != ALLFOLD_BARRIER)
        return read_data(count, op, call);
    call->dtype = ALLFOLD_U8;
    return ALLFOLD_OK;
}

static allfold_status check_options(const allfold_call *call, const allfold_choice *told) {
    if (!told)
        return error_set(ALLFOLD_ERR_ARGUMENT, "choice is NULL");
    if (told->struct_size < sizeof *told)
        return error_set(ALLFOLD_ERR_ARGUMENT, "struct_size is %zu; start from ALLFOLD_CHOICE_INIT",
                         told->struct_size);
    if (!call)
        return ALLFOLD_OK;
    TRY(comm_check_struct(call, sizeof *call, "ALLFOLD_CALL_INIT"));
    if (call->on_stream || call->memory == ALLFOLD_CUDA)
        return error_set(ALLFOLD_ERR_UNSUPPORTED, "it tells only of calls on host memory");
    return ALLFOLD_OK;
}

/* Why the call would not be offered the aggregation service, or NULL if it would. */
static const char *find_hindrance(allfold_comm *comm, const call_shape *shape, allfold_op op,
                                  const allfold_call *call) {
    bool combines =
        collective_rows[shape->collective].reduces && shape->collective != ALLFOLD_BARRIER;
    if (!service_applies(comm->choices->fabric))
        return "all ranks are on one host";
    if (!aggregate_serves(shape->collective))
        return "it does not serve this collective";
    if ((call && call->scale) || (combines && op >= ALLFOLD_FIRST_USER_OP))
        return "it knows neither scales nor users' operations";
    if (aggregation_is_offered(comm, shape->collective, shape->bytes))
        return NULL;
    if (aggregation_is_offered(comm, ALLFOLD_BARRIER, 0))
        return "the job does not have its streaming lock";
    return "the job does not have it now: it is away, has refused, or has yet to be asked";
}

static void add_hindrance(const char *hindrance, allfold_choice *told) {
    text reason = {0};
    text_add(&reason, "the aggregation service is not used, since %s; %s", hindrance, told->reason);
    snprintf(told->reason, sizeof told->reason, "%.*s", (int)sizeof told->reason - 1, reason.chars);
}

static allfold_status query(allfold_comm *comm, call_shape *shape, size_t count, allfold_op op,
                            const allfold_call *call, allfold_choice *answer) {
    TRY(comm_check(comm));
    TRY(check_options(call, answer));
    TRY(read_call(comm, count, op, shape));
    allfold_choice told = {.struct_size = answer->struct_size};
    choice made;
    const char *hindrance = find_hindrance(comm, shape, op, call);
    shape->named = hindrance ? (recipe){0} : offer_make(false);
    lesson_hold(comm->choices);
    allfold_status status =
        select_explain(comm->choices, call ? call->algorithm : NULL, shape, &made, &told);
    if (status == ALLFOLD_OK)
        status = list_transports(comm, shape, made.recipe, &told);
    lesson_release(comm->choices);
    TRY(status);
    if (hindrance && comm->choices->fabric->service.is_named &&
        shape->named.algorithm == ALGORITHM_AUTO)
        add_hindrance(hindrance, &told);
    *answer = told;
    return ALLFOLD_OK;
}

allfold_status allfold_comm_query(allfold_comm *comm, allfold_collective collective, size_t count,
                                  allfold_dtype dtype, allfold_op op, int root,
                                  const allfold_call *call, allfold_choice *choice_out) {
    call_shape shape = {.collective = collective, .dtype = dtype, .root = root};
    allfold_status status = query(comm, &shape, count, op, call, choice_out);
    return status == ALLFOLD_OK ? status
                                : error_set(status, "allfold_comm_query: %s", allfold_last_error());
}

const selector *allfold_private_comm_selector(const allfold_comm *comm) {
    return comm->choices;
}
