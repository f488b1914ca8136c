/* Works out, once for each algorithm, what its plans need and the programs that run them. */
#include <stdlib.h>

#include "exec/gpu/collective/wiring.h"

/* Every rank must cut a call alike, and so reads the same plans: all of them up to this much work.
 * Past that it doubles what it has seen, and a rank that needs yet more refuses. */
enum { MOST_LISTED_OPERANDS = 1 << 20 };

static void raise_to(demand *most, const demand *other) {
    most->units = MAX(most->units, other->units);
    most->far_links = MAX(most->far_links, other->far_links);
    most->cells = MAX(most->cells, other->cells);
    most->messages = MAX(most->messages, other->messages);
    most->moves = MAX(most->moves, other->moves);
    most->program_bytes = MAX(most->program_bytes, other->program_bytes);
    most->has_partials |= other->has_partials;
}

static allfold_status survey(const plan_request *request, score *made) {
    demand *most = &made->needs;
    size_t work = 0;
    int seen = 0;
    for (; seen < request->size && (seen < NEAR_MOST_RANKS || work < MOST_LISTED_OPERANDS);
         seen++) {
        wiring one = {0};
        allfold_status status = wiring_open(&one, request, (request->root + seen) % request->size);
        if (status == ALLFOLD_OK) {
            raise_to(most, &one.needs);
            made->parts = one.plan->chunks / one.plan->blocks;
            work += (size_t)one.plan->operand_count + (size_t)request->size;
        }
        wiring_close(&one);
        TRY(status);
    }
    if (seen < request->size)
        *most = (demand){2 * most->units, 2 * most->far_links, 2 * most->cells, most->messages,
                         .has_partials = true};
    made->cell_stride = MIN(INBOX_CELLS / MAX(most->cells, 1), wharf_stride(most->far_links));
    return ALLFOLD_OK;
}

static allfold_status check_fit(const score *made, const demand *needs) {
    const demand *most = &made->needs;
    if (made->cell_stride > 0 && needs->units <= most->units && needs->cells <= most->cells &&
        needs->far_links <= most->far_links)
        return ALLFOLD_OK;
    return error_set(ALLFOLD_ERR_UNSUPPORTED,
                     "the plan has more links or scratch than a GPU's links hold; name another "
                     "algorithm");
}

static allfold_status list_far_links(const wiring *own, score *made) {
    made->far = calloc(own->needs.far_links + 1, sizeof *made->far);
    if (!made->far)
        return error_no_memory();
    for (const wire *each = own->wires; each < own->wires + own->count; each++)
        if (each->is_far)
            made->far[made->far_count++] = each->link;
    return ALLFOLD_OK;
}

static allfold_status bind(collectives *self, const plan_request *request, wiring *near,
                           score *made) {
    const site *place = self->site;
    TRY(survey(request, made));
    made->cell_stride = MIN(made->cell_stride, (size_t)place->channels);
    for (int i = 0; i < place->near_count; i++) {
        if (!self->is_station && i != place->index)
            continue;
        TRY(wiring_open(&near[i], request, place->near[i].rank));
        TRY(check_fit(made, &near[i].needs));
    }
    TRY(list_far_links(&near[place->index], made));
    made->is_scheduled =
        place->near_count == request->size && made->needs.moves <= MOST_SCHEDULED_MOVES;
    if (made->is_scheduled && self->is_station)
        TRY(schedule_moves(near, request->size));
    return self->is_station ? program_compile(self, near, made) : ALLFOLD_OK;
}

static allfold_status compose(collectives *self, score *made) {
    plan_request request = made->request;
    wiring near[NEAR_MOST_RANKS] = {0};
    bool *shared = malloc((size_t)request.size);
    if (!shared)
        return error_no_memory();
    memset(shared, true, (size_t)request.size);
    request.shared = made->is_mapped ? shared : NULL;
    allfold_status status = bind(self, &request, near, made);
    for (int i = 0; i < self->site->near_count; i++)
        wiring_close(&near[i]);
    free(shared);
    return status;
}

allfold_status score_find(collectives *self, const plan_request *request, bool is_mapped,
                          const score **found) {
    for (const score *known = self->scores; known; known = known->next) {
        const plan_request *built = &known->request;
        if (known->is_mapped == is_mapped && built->collective == request->collective &&
            built->root == request->root && built->ordered == request->ordered &&
            built->narrow == request->narrow &&
            memcmp(&built->recipe, &request->recipe, sizeof(recipe)) == 0) {
            *found = known;
            return ALLFOLD_OK;
        }
    }
    score *made = calloc(1, sizeof *made);
    if (!made)
        return error_no_memory();
    *made = (score){.request = *request, .is_mapped = is_mapped, .next = self->scores};
    allfold_status status = compose(self, made);
    if (status == ALLFOLD_OK)
        *found = self->scores = made;
    else
        score_destroy(made);
    return status;
}

void score_destroy(score *self) {
    free(self->far);
    free(self);
}
