/* The choice for calls on imagined GPUs, and that the chosen plans are right for them. */
#include "plan/verify.h"
#include "select/on_gpu.h"
#include "select/recipe.h"
#include "topology/imagined.h"

static scene stage;
static selector choices;
static rules stated_rules;

static void open_on(const char *cluster, int per_gpu, const char *(*joint)(int, int)) {
    selector_close(&choices);
    scene_set(&stage, cluster, per_gpu, PATH_NVLINK);
    const atlas *drawn = joint ? scene_survey(&stage, scene_matrix(joint)) : scene_draw(&stage);
    CHECK_OK(selector_open(&choices, &stated_rules, &stage.values, drawn->fabric, NULL));
}

static call_shape shape_of(allfold_collective collective, size_t bytes) {
    return (call_shape){.collective = collective, .dtype = ALLFOLD_F32, .bytes = bytes};
}

static choice choose(call_shape call) {
    choice made;
    CHECK_OK(select_on_gpu(&choices, &call, &made));
    return made;
}

static algorithm_id algorithm_of(allfold_collective collective, size_t bytes) {
    return choose(shape_of(collective, bytes)).recipe.algorithm;
}

/* What the plans of all ranks do with a message, or with one block of each rank. */
typedef struct traffic {
    double read, written; /* in buffers */
    double crossing;      /* from one GPU to another */
    gpu_path worst;
} traffic;

static void add_plan(const allfold_plan *plan, int rank, traffic *sum) {
    for (const step *of = plan->steps; of < plan->steps + plan->step_count; of++) {
        double share = (double)of->chunks * plan->blocks / plan->chunks;
        for (int i = 0; i < of->operand_count; i++) {
            const operand *item = &plan->operands[of->first_operand + i];
            gpu_path path = atlas_path(&stage.drawn, rank, item->rank);
            sum->worst = MAX(sum->worst, path);
            if (item->kind == OPERAND_BUFFER)
                *(item->written ? &sum->written : &sum->read) += share;
            if (path != PATH_SAME_GPU && item->form != ALLFOLD_FORM_SIGNAL &&
                (item->kind == OPERAND_BUFFER || !item->written))
                sum->crossing += share;
        }
    }
}

static traffic measure(call_shape call, bool mapped) {
    bool shared[SCENE_MOST_RANKS];
    choice made = choose(call);
    plan_key key = plan_key_of(mapped ? made.mapped : made.recipe, &call);
    plan_request request = plan_key_request(&key, choices.fabric);
    request.shared = mapped ? memset(shared, true, sizeof shared) : NULL;
    traffic sum = {0};
    for (; request.rank < request.size; request.rank++) {
        allfold_plan *plan = NULL;
        CHECK_OK(
            plan_build(algorithm_builder(key.recipe.algorithm, key.collective), &request, &plan));
        add_plan(plan, request.rank, &sum);
        plan_destroy(plan);
    }
    return sum;
}

TEST(a_mesh_takes_one_shot_while_the_messages_are_small) {
    for (int per_gpu = 1; per_gpu <= 8; per_gpu *= 8) {
        open_on("ranks=2", per_gpu, NULL);
        CHECK(algorithm_of(ALLFOLD_ALLREDUCE, 32 * KIB) == ALGORITHM_MESH_ONE_SHOT);
        CHECK(algorithm_of(ALLFOLD_ALLREDUCE, 32 * KIB + 4) == ALGORITHM_MESH_TWO_SHOT);
        CHECK(algorithm_of(ALLFOLD_BROADCAST, MIB) == ALGORITHM_MESH_ONE_SHOT);
        open_on("ranks=8", per_gpu, switched);
        CHECK(algorithm_of(ALLFOLD_ALLREDUCE, 8 * KIB) == ALGORITHM_MESH_ONE_SHOT);
        CHECK(algorithm_of(ALLFOLD_ALLREDUCE, 16 * KIB) == ALGORITHM_MESH_TWO_SHOT);
        CHECK(algorithm_of(ALLFOLD_BROADCAST, MIB) == ALGORITHM_MESH_TWO_SHOT);
    }
}

TEST(one_gpu_reads_each_mapped_input_and_writes_each_output_once) {
    static const struct {
        allfold_collective collective;
        double read, written;
    } rows[] = {{ALLFOLD_ALLREDUCE, 4, 4},  {ALLFOLD_BROADCAST, 1, 4},
                {ALLFOLD_REDUCE, 4, 1},     {ALLFOLD_ALLGATHER, 4, 16},
                {ALLFOLD_ALLTOALL, 16, 16}, {ALLFOLD_REDUCE_SCATTER, 16, 4}};
    open_on("ranks=4", 4, NULL);
    for (size_t i = 0; i < 2 * COUNT_OF(rows); i++) {
        call_shape call = shape_of(rows[i / 2].collective, i % 2 ? 256 * MIB : 4);
        traffic moved = measure(call, true);
        CHECK_THAT(choose(call).offers && moved.read == rows[i / 2].read &&
                       moved.written == rows[i / 2].written,
                   "%s reads %g and writes %g", allfold_collective_name(call.collective),
                   moved.read, moved.written);
    }
    CHECK(!choose(shape_of(ALLFOLD_BARRIER, 0)).offers);
    CHECK(!choose(shape_of(ALLFOLD_ALLGATHERV, MIB)).offers);
}

TEST(a_cube_mesh_keeps_to_nvlink) {
    static const allfold_collective each[] = {ALLFOLD_ALLREDUCE, ALLFOLD_BROADCAST, ALLFOLD_REDUCE,
                                              ALLFOLD_ALLGATHER, ALLFOLD_REDUCE_SCATTER};
    open_on("ranks=8", 1, cube_mesh);
    for (size_t i = 0; i < COUNT_OF(each); i++)
        for (size_t bytes = 8; bytes <= 256 * MIB; bytes *= 32)
            CHECK(measure(shape_of(each[i], bytes), false).worst == PATH_NVLINK);
    CHECK(algorithm_of(ALLFOLD_ALLREDUCE, 256 * MIB) == ALGORITHM_RING_BOTH);
    open_on("ranks=8", 1, dealt_pcie);
    CHECK(algorithm_of(ALLFOLD_ALLREDUCE, 256 * MIB) == ALGORITHM_RING);
}

TEST(ranks_of_a_gpu_or_a_host_combine_before_data_leaves_it) {
    for (int far = 0; far <= 1; far++) {
        open_on(far ? "hosts=2 ranks=8" : "ranks=8", 4, NULL);
        CHECK(algorithm_of(ALLFOLD_ALLREDUCE, 256 * MIB) == ALGORITHM_HIERARCHICAL);
        CHECK(measure(shape_of(ALLFOLD_ALLREDUCE, 256 * MIB), false).crossing == 2);
        CHECK(measure(shape_of(ALLFOLD_ALLREDUCE, 256 * MIB), true).crossing == 2);
    }
    open_on("hosts=4 ranks=32", 1, switched);
    CHECK(algorithm_of(ALLFOLD_ALLREDUCE, 256 * MIB) == ALGORITHM_HIERARCHICAL);
}

TEST(a_named_algorithm_holds_and_tuned_rules_do_not) {
    open_on("ranks=4", 4, NULL);
    call_shape call = shape_of(ALLFOLD_ALLREDUCE, MIB);
    call.named.algorithm = ALGORITHM_RING;
    choice made = choose(call);
    CHECK(made.recipe.algorithm == ALGORITHM_RING && made.mapped.algorithm == ALGORITHM_RING);
    CHECK(!made.offers);
    stated_rules.tuned.hash = 1;
    open_on("ranks=8", 1, cube_mesh);
    call.named.algorithm = ALGORITHM_MESH;
    CHECK(!choices.tuned && choose(call).recipe.algorithm == ALGORITHM_MESH_TWO_SHOT);
}

/* Right for one rank, and for no more. */
static allfold_status keep_own(allfold_plan *plan) {
    int rank = allfold_plan_rank(plan);
    allfold_plan_step(plan, 0, 0, 1, ALLFOLD_FORM_FINAL);
    allfold_step_read(plan, rank, ALLFOLD_BUFFER_INPUT, 0, ALLFOLD_FORM_INPUT);
    allfold_step_write(plan, rank, ALLFOLD_BUFFER_OUTPUT, 0);
    return ALLFOLD_OK;
}

TEST(a_users_algorithm_is_proved_for_the_gpus) {
    choice made;
    uint32_t digest = 0;
    call_shape call = shape_of(ALLFOLD_ALLREDUCE, KIB);
    CHECK_OK(allfold_algorithm_register("keep_own", keep_own, ALLFOLD_ALLREDUCE));
    open_on("ranks=1", 1, NULL);
    CHECK_OK(select_vet(&choices, "keep_own", &call, &digest));
    CHECK(recipe_is_users(choose(call).recipe));
    open_on("ranks=2", 1, NULL);
    CHECK_STATUS(select_on_gpu(&choices, &call, &made), ALLFOLD_ERR_UNSUPPORTED);
    CHECK_ERROR_HAS("it has a flaw");
}

static void verify(recipe of, const call_shape *call, bool offers) {
    static verify_memory memory;
    verify_request wanted = {.algorithm = algorithm_builder(of.algorithm, call->collective),
                             .collective = call->collective,
                             .fabric = choices.fabric,
                             .root = call->root,
                             .ordered = call_is_ordered(call),
                             .recipe = of,
                             .mappings = offers ? MAPPED_ANY : MAPPED_NONE,
                             .memory = &memory};
    findings found;
    CHECK_THAT(verify_plans(&wanted, &found) == ALLFOLD_OK, "%s: %s", recipe_tell(of).chars,
               allfold_last_error());
    CHECK(found.canonical || !wanted.ordered);
}

static void verify_choices(allfold_collective collective) {
    const collective_row *row = &collective_rows[collective];
    bool sized = row->counts != COUNTS_PRIVATE && collective != ALLFOLD_BARRIER;
    for (int kind = 0; kind < (row->reduces ? 6 : 3); kind++) {
        call_shape call = shape_of(collective, sized ? (size_t)64 << (10 * (kind % 3)) : 0);
        call.root = collective_is_rooted(row) ? stage.size - 1 : 0;
        call.ordered = kind >= 3;
        choice made = choose(call);
        verify(made.recipe, &call, false);
        verify(made.mapped, &call, made.offers);
        if (made.mapped.algorithm == made.recipe.algorithm)
            continue;
        CHECK(!choices.fabric->networked);
        call.ordered = true;
        CHECK(recipe_serves(made.recipe, &call) && recipe_serves(made.mapped, &call));
    }
}

TEST(every_choice_is_a_right_plan) {
    static const struct {
        const char *cluster;
        int per_gpu;
        const char *(*joint)(int, int);
    } rows[] = {{"ranks=1", 1, NULL},         {"ranks=3", 3, NULL},
                {"ranks=5", 1, switched},     {"ranks=7", 3, NULL},
                {"ranks=8", 1, cube_mesh},    {"ranks=12", 2, cube_mesh},
                {"ranks=8", 1, dealt_pcie},   {"hosts=2 ranks=2", 1, NULL},
                {"hosts=2 ranks=8", 2, NULL}, {"hosts=3 ranks=7", 1, NULL}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        open_on(rows[i].cluster, rows[i].per_gpu, rows[i].joint);
        for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
            verify_choices((allfold_collective)collective);
    }
}
