/* Prepares the executor for a shape of call: its algorithm, route, layout and scratch. */
#include <stdlib.h>

#include "algorithms/registry.h"
#include "exec/optimiser/optimiser.h"
#include "select/lesson.h"

_Static_assert((int)LAYOUT_MOST_BYTES <= (int)LINK_MOST_BYTES, "a message fits in a link");

/* Each root has its own routes. Past so many, all are forgotten. */
enum { MOST_ROUTES = 256 };

allfold_status executor_open(executor *self, transports *links, const selector *choices,
                             const logger *log) {
    size_t size = (size_t)links->size;
    *self = (executor){.links = links,
                       .choices = choices,
                       .log = log,
                       .copy = reduce_find_copy(),
                       .streaming_bytes = executor_streaming_bytes(links->shm.count),
                       .buffers = calloc(size, sizeof *self->buffers),
                       .blocks = {calloc(size, sizeof(extent)), calloc(size, sizeof(extent))},
                       .shared = calloc(size, sizeof *self->shared),
                       .shared_before = calloc(size, sizeof *self->shared_before)};
    if (!self->buffers || !self->blocks[0] || !self->blocks[1] || !self->shared ||
        !self->shared_before)
        return error_no_memory();
    return ALLFOLD_OK;
}

/* A shape on some mapped buffers looks its route up in every call, so it may keep a stale one. */
static void forget_routes(executor *self, bool all) {
    for (route **place = &self->routes; *place;) {
        route *known = *place;
        if (all || known->sharing == SHARING_SOME) {
            *place = known->next;
            route_destroy(known);
            self->route_count--;
        } else {
            place = &known->next;
        }
    }
    for (size_t i = 0; all && i < COUNT_OF(self->shapes); i++)
        if (&self->shapes[i] != self->shape)
            self->shapes[i].key.call = 0;
}

void executor_forget(executor *self) {
    self->shape = NULL;
    forget_routes(self, true);
}

void executor_close(executor *self) {
    forget_routes(self, true);
    free(self->scratch);
    free(self->shared_before);
    free(self->shared);
    free(self->blocks[1]);
    free(self->blocks[0]);
    free(self->buffers);
}

size_t shape_buffer_bytes(const executor *self, int rank, allfold_buffer buffer) {
    const shape *of = self->shape;
    if (!collective_has_buffer(of->row, buffer, rank, of->root))
        return 0;
    return of->bytes * (of->row->holds[buffer] == HOLDS_BLOCKS ? (size_t)self->links->size : 1);
}

static bool is_swap(const shape *of) {
    return of->row == &collective_rows[CALL_OPTIMISE];
}

allfold_status shape_learn(executor *self, const task *work, shape_key key) {
    shape *made = self->shape;
    const collective_row *row = &collective_rows[work->signature.collective];
    *made = (shape){.row = row, .root = work->signature.root};
    TRY(task_find_reducer(work, row, &made->reducer));
    size_t element = made->reducer.element_bytes, partial = made->reducer.partial_bytes;
    made->form_bytes[ALLFOLD_FORM_INPUT] = made->form_bytes[ALLFOLD_FORM_FINAL] = element;
    made->form_bytes[FORM_ROUNDED] = element;
    made->form_bytes[ALLFOLD_FORM_PARTIAL] = partial;
    made->count = work->count;
    made->bytes = work->count * element;
    made->large =
        shape_buffer_bytes(self, self->links->rank, ALLFOLD_BUFFER_OUTPUT) >= self->streaming_bytes;
    made->special = row->counts != COUNTS_EQUAL || work->scaled || made->reducer.user;
    call_shape call = task_shape(work, &made->reducer, self->choices->reproducible);
    made->collective = call.collective;
    made->ordered = call.ordered;
    made->choice = is_swap(made) ? (choice){.tile_bytes = MIB}
                                 : select_choose(lesson_selector(self->choices, call.named), &call);
    TRY(made->choice.status);
    if (made->choice.narrow)
        made->special |= reduce_allow_rounded(work->op, &made->reducer);
    made->choice.offers &=
        self->links->shm.count > 1 && row->counts == COUNTS_EQUAL && made->bytes > 0;
    if (!made->choice.offers)
        TRY(shape_route(self, SHARING_NONE));
    /* A user's operation may be destroyed, and its number given to another. */
    if (!made->reducer.user)
        made->key = key;
    return ALLFOLD_OK;
}

allfold_status shape_prepare(executor *self, const task *work) {
    shape *of = self->shape;
    self->context = (reduce_context){of->reducer.user, work->dtype, work->op, work->scale};
    if (of->row->counts == COUNTS_EQUAL)
        return ALLFOLD_OK;
    int rank = self->links->rank, size = self->links->size;
    size_t total = 0;
    size_t sent = task_list_blocks(work, ALLFOLD_BUFFER_INPUT, rank, size, self->blocks[0], &total);
    size_t received =
        task_list_blocks(work, ALLFOLD_BUFFER_OUTPUT, rank, size, self->blocks[1], &total);
    of->large = total * of->reducer.element_bytes >= self->streaming_bytes;
    if (of->row->counts == COUNTS_PRIVATE)
        layout_stretch(&of->layout, MAX(sent, received));
    return ALLFOLD_OK;
}

static bool serves(const route *known, const plan_request *wanted, sharing kind) {
    const plan_request *built = &known->plan->request;
    return known->sharing == (int)kind && built->collective == wanted->collective &&
           built->root == wanted->root && built->ordered == wanted->ordered &&
           built->narrow == wanted->narrow &&
           memcmp(&built->recipe, &wanted->recipe, sizeof(recipe)) == 0;
}

static allfold_status add_route(executor *self, const plan_request *request, sharing kind,
                                route **added) {
    algorithm_id id = request->recipe.algorithm;
    route *made = NULL;
    if (self->route_count == MOST_ROUTES)
        forget_routes(self, true);
    allfold_algorithm build =
        is_swap(self->shape) ? optimiser_plan_swap : algorithm_builder(id, request->collective);
    TRY(route_build(build, request, self->links, self->buffers, &made));
    for (int i = 0; i < made->plan->step_count; i++)
        made->steps[i].args.context = &self->context;
    made->sharing = (int)kind;
    made->next = self->routes;
    self->routes = *added = made;
    self->route_count++;
    log_write(self->log, LOG_DEBUG, "planned %s%s, first for %s of %zu bytes",
              algorithm_get(id)->name, kind == SHARING_NONE ? "" : " on mapped buffers",
              self->shape->row->name, self->shape->bytes);
    return ALLFOLD_OK;
}

static allfold_status find_route(executor *self, sharing kind, route **found) {
    const shape *of = self->shape;
    size_t pattern = (size_t)self->links->size * sizeof(bool);
    if (kind == SHARING_SOME && memcmp(self->shared, self->shared_before, pattern) != 0) {
        forget_routes(self, false);
        memcpy(self->shared_before, self->shared, pattern);
    }
    recipe chosen = kind == SHARING_ALL ? of->choice.mapped : of->choice.recipe;
    plan_request request = {.collective = of->collective,
                            .rank = self->links->rank,
                            .size = self->links->size,
                            .root = of->root,
                            .ordered = of->ordered,
                            .narrow = of->choice.narrow,
                            .recipe = chosen,
                            .fabric = lesson_selector(self->choices, chosen)->fabric,
                            .shared = kind == SHARING_NONE ? NULL : self->shared};
    for (route *known = self->routes; known; known = known->next) {
        if (serves(known, &request, kind)) {
            *found = known;
            return ALLFOLD_OK;
        }
    }
    return add_route(self, &request, kind, found);
}

static allfold_status grow_scratch(executor *self) {
    const shape *of = self->shape;
    size_t bytes = layout_scratch_bytes(&of->layout, of->route->plan, of->reducer.partial_bytes);
    if (bytes <= self->scratch_bytes)
        return ALLFOLD_OK;
    free(self->scratch);
    self->scratch = aligned_alloc(CACHE_LINE, round_up(bytes, CACHE_LINE));
    self->scratch_bytes = self->scratch ? bytes : 0;
    return self->scratch ? ALLFOLD_OK : error_no_memory();
}

allfold_status shape_route(executor *self, sharing kind) {
    shape *of = self->shape;
    if (of->route && of->sharing == kind && kind != SHARING_SOME)
        return ALLFOLD_OK;
    of->route = NULL;
    TRY(find_route(self, kind, &of->route));
    of->sharing = kind;
    size_t grain = layout_grain(of->reducer.element_bytes, of->reducer.group);
    /* Ranks on other hosts have not seen the offers, so those must not change the pieces. */
    bool mapped = kind == SHARING_ALL && !self->choices->fabric->networked;
    size_t most = layout_message_elements(of->route->plan, of->choice.tile_bytes, mapped,
                                          of->reducer.element_bytes, of->reducer.partial_bytes);
    /* Private counts must not change the pieces, so those are of a block that just fills one. */
    size_t count = of->row->counts == COUNTS_PRIVATE ? most / grain * grain : of->count;
    of->layout = layout_make(of->route->plan, count, grain, most);
    of->sprint = sprint_choose(of);
    return grow_scratch(self);
}
