/* The cost model: cuts a call into tiles and levels, and adds up their load. */
#include "algorithms/hierarchical.h"
#include "plan/layout.h"
#include "plan/sim_machine.h"
#include "select/load.h"
#include "select/measured.h"
#include "select/recipe.h"

/* The fabric tells only that ranks outnumber cores. */
enum { RANKS_A_CROWDED_CORE = 4 };

/* Connections cost descriptors, memory and time to set up, and many senders at once overflow a
 * switch's buffers. The simulator sees none of that. A large all-to-all has no way round them. */
enum { MOST_CONNECTIONS = 32, MOST_RELAYED_BYTES = 256 };

/* From here on an all-reduce is bound by its bytes, if the network is slower than the model's. */
#define THRIFTY_BYTES MIB

/* A kernel, and a proxy for the network. The figures are nominal, and no cache bends the curves. */
static const sim_machine usual_gpu = {.call = 5e-6,
                                      .message = 0.3e-6,
                                      .syscall = 4e-6,
                                      .post = 1 / 1000e9,
                                      .socket = 1 / 4e9,
                                      .reduce = 1 / 1000e9,
                                      .widen = 1 / 1000e9,
                                      .read = {{1 / 1000e9}},
                                      .write = {{1 / 1000e9}},
                                      .sharing = {{0.5}}};

/* The spans of a recipe, from the lowest level up; the collective itself runs in the last. */
typedef struct tower {
    int count;
    span spans[FABRIC_LEVELS + 1];
    bool on_one_host[FABRIC_LEVELS + 1];
} tower;

static int divide_ranks(int ranks, int by) {
    return (ranks + by - 1) / by;
}

/* Its members are groups of `below` ranks, in a group of `through`. */
static void add_level(tower *levels, load *sum, int below, int through, bool shares) {
    const terrain *land = &sum->choices->terrain;
    int rails = shares ? below : 1;
    levels->on_one_host[levels->count] = through <= land->most[ALLFOLD_LEVEL_HOST];
    levels->spans[levels->count++] =
        (span){.load = sum,
               .size = divide_ranks(through, below),
               .local = divide_ranks(land->neighbours, below),
               .per_host = divide_ranks(land->most[ALLFOLD_LEVEL_HOST], below),
               .per_switch = divide_ranks(land->most[ALLFOLD_LEVEL_SWITCH], below),
               .per_gpu = divide_ranks(land->per_gpu, below),
               .tenants = MIN(rails, land->per_gpu),
               .rivals = {MIN(rails, land->most[ALLFOLD_LEVEL_HOST]), rails},
               .takes_partials = below > 1,
               .turnout = (double)rails / below};
}

/* In the canonical order, groups are aligned powers of two of consecutive ranks. */
static tower stack_levels(load *sum, recipe of, bool ordered) {
    const terrain *land = &sum->choices->terrain;
    int size = sum->choices->size, below = 1;
    bool layered = of.algorithm == ALGORITHM_HIERARCHICAL;
    bool shares = layered && hierarchical_shares(of);
    bool scattered = land->run < land->most[ALLFOLD_LEVEL_HOST];
    tower levels = {0};
    for (int level = 0; layered && level < FABRIC_LEVELS && land->most[level] < size; level++) {
        int through = ordered && scattered ? land->run : land->most[level];
        bool aligned = (through & (through - 1)) == 0;
        while (ordered && (through & (through - 1)))
            through &= through - 1;
        if (through <= below)
            continue;
        add_level(&levels, sum, below, through, shares);
        span *added = &levels.spans[levels.count - 1];
        if (ordered && !aligned)
            added->local = added->per_host = MIN(added->local, MAX(added->size / 2, 1));
        below = through;
    }
    add_level(&levels, sum, below, size, shares);
    levels.spans[levels.count - 1].scattered = scattered && below == 1;
    return levels;
}

/* Gives the level's span a phase, with its part of a tile of `bytes` in `chunks`. */
static void add_phase(span among, allfold_collective pattern, algorithm_id id, double bytes,
                      double chunks) {
    among.pattern = pattern;
    among.piecemeal = among.size < among.load->choices->size && !hierarchical_streams(id, pattern);
    among.bytes = bytes;
    among.chunks = chunks;
    rounds_list(&among, id);
}

static void add_lower_levels(const tower *levels, recipe of, const call_shape *call, double bytes,
                             double chunks) {
    hierarchy_phases around = hierarchical_phases(of, call->collective);
    const allfold_collective patterns[] = {around.up, around.down};
    bool shares = hierarchical_shares(of);
    double below = 1;
    for (int level = 0; level < levels->count - 1; level++) {
        const span *among = &levels->spans[level];
        for (size_t i = 0; i < COUNT_OF(patterns); i++) {
            if (patterns[i] == NO_PHASE)
                continue;
            bool own = patterns[i] == ALLFOLD_GATHER || patterns[i] == ALLFOLD_SCATTER;
            double part = shares ? 1 / below
                          : own  ? below * among->size / among->load->choices->size
                                 : 1;
            algorithm_id id = hierarchical_choose(of, levels->on_one_host[level], patterns[i],
                                                  call_is_ordered(call));
            add_phase(*among, patterns[i], id, bytes * part, chunks * part);
        }
        below *= among->size;
    }
}

/* Returns the number of tiles. */
static double add_tile(load *sum, recipe of, const call_shape *call) {
    const collective_row *row = &collective_rows[call->collective];
    tower levels = stack_levels(sum, of, call_is_ordered(call));
    for (span *each = levels.spans; each < levels.spans + levels.count; each++)
        each->rounds = call_is_narrow(call, of) && each->per_host == 1;
    span *top = &levels.spans[levels.count - 1];
    algorithm_id id = of.algorithm;
    if (id == ALGORITHM_HIERARCHICAL)
        id = hierarchical_choose(of, levels.on_one_host[levels.count - 1], row->pattern,
                                 call_is_ordered(call));
    top->pattern = row->pattern;
    int rails = (int)top->rivals[1];
    allfold_plan cut = {.blocks = collective_has_blocks(row) ? sum->choices->size : 1};
    cut.chunks = rounds_parts(top, id) * (collective_has_blocks(row) ? cut.blocks : rails);
    cut.networked = sum->choices->fabric->networked && !sum->choices->fabric->on_gpus;
    size_t most = layout_message_bytes(&cut, measured_tile_bytes(sum->choices->fabric, call));
    size_t part = divide_up(call->bytes, (size_t)(cut.chunks / cut.blocks));
    double tiles = (double)MAX(divide_up(part, most), 1);
    double bytes = (double)call->bytes * cut.blocks / tiles;
    /* As in layout_make, a piece is at least a cache line of the message. */
    double piece = MAX((double)part / tiles, (double)MIN(MAX(call->bytes, 1), CACHE_LINE));
    sum->bundle = MAX((double)(size_t)((double)most / piece), 1);
    if (levels.count > 1)
        add_lower_levels(&levels, of, call, bytes, cut.chunks);
    add_phase(*top, row->pattern, id, bytes / rails, (double)cut.chunks / rails);
    return tiles;
}

static load start_load(const selector *self, const call_shape *call) {
    bool on_gpus = self->fabric->on_gpus;
    const sim_machine *machine = on_gpus ? &usual_gpu : &sim_usual_machine;
    size_t blocks =
        collective_has_blocks(&collective_rows[call->collective]) ? (size_t)self->size : 1;
    int point = 0;
    while (!on_gpus && point < CURVE_POINTS - 1 && call->bytes > curve_working_set(point) / blocks)
        point++;
    double widening = allfold_dtype_size(call->dtype) == 1 ? 4 : 2;
    int sharers = on_gpus ? self->terrain.per_gpu : self->terrain.neighbours;
    return (load){.choices = self,
                  .machine = machine,
                  .widening = call->widens ? widening : 1,
                  .read = machine->read.at[point],
                  .write = machine->write.at[point],
                  .slowdown = 1 + machine->sharing.at[point] * (sharers - 1)};
}

/* The algorithm that takes each host as one rank, or ALGORITHM_AUTO if none does. */
static algorithm_id find_outer(const selector *self, recipe of, const call_shape *call) {
    if (of.algorithm == ALGORITHM_HIERARCHICAL)
        return hierarchical_choose(of, false, collective_rows[call->collective].pattern, false);
    return self->fabric->group_counts[ALLFOLD_LEVEL_HOST] == self->size ? of.algorithm
                                                                        : ALGORITHM_AUTO;
}

/* Whether each of H hosts sends just 2 (H - 1) / H of an all-reduce's message. */
static bool is_thrifty(const selector *self, algorithm_id outer) {
    const int *counts = self->fabric->group_counts;
    int hosts = counts[ALLFOLD_LEVEL_HOST];
    if (outer == ALGORITHM_HALVING_DOUBLING)
        return (hosts & (hosts - 1)) == 0 && hosts % counts[ALLFOLD_LEVEL_SWITCH] == 0;
    bool is_one_link = hosts == 2 && counts[ALLFOLD_LEVEL_SWITCH] == 1;
    return outer != ALGORITHM_AUTO && (algorithm_get(outer)->is_thrifty || is_one_link);
}

/* A sum that is rounded at every hop drifts with their number, and at last stops growing: round 64
 * hosts, the average of equal bf16 values was 6% off. */
static bool rounds_too_often(const selector *self, recipe of, const call_shape *call) {
    enum { MOST_HOSTS_IN_LINE = 16 };
    algorithm_id outer = find_outer(self, of, call);
    return algorithm_get(outer)->is_in_line && call_is_narrow(call, of) &&
           self->fabric->group_counts[ALLFOLD_LEVEL_HOST] > MOST_HOSTS_IN_LINE;
}

static excess find_excess(const load *sum, recipe of, const call_shape *call) {
    const selector *self = sum->choices;
    bool must_connect = call->collective == ALLFOLD_ALLTOALL && call->bytes > MOST_RELAYED_BYTES;
    if (sum->connections > MOST_CONNECTIONS && !must_connect)
        return EXCESS_CONNECTIONS;
    if (rounds_too_often(self, of, call))
        return EXCESS_ROUNDINGS;
    /* Wide partial values, and the canonical order, may put the rest out of reach. */
    int hosts = self->fabric->group_counts[ALLFOLD_LEVEL_HOST];
    if (hosts == 1 || call_is_ordered(call) || (call->widens && !call->may_round))
        return EXCESS_NONE;
    algorithm_id outer = find_outer(self, of, call);
    if (call->collective == ALLFOLD_ALLREDUCE && call->bytes >= THRIFTY_BYTES &&
        !is_thrifty(self, outer))
        return EXCESS_BYTES;
    algorithm_id one_flow =
        collective_is_rooted(&collective_rows[call->collective]) ? ALGORITHM_CHAIN : ALGORITHM_RING;
    return measured_streams(self->fabric, call) && outer != one_flow ? EXCESS_FLOWS : EXCESS_NONE;
}

estimate cost_estimate(const selector *self, recipe of, const call_shape *call, double slowest) {
    if (!recipe_is_modelled(of))
        return (estimate){0};
    load sum = start_load(self, call);
    if (of.algorithm == ALGORITHM_AGGREGATE)
        return cost_of_service(&sum, call);
    double tiles = add_tile(&sum, of, call);
    double wire = MAX(MAX(sum.nic[0], sum.nic[1]), MAX(sum.uplink[0], sum.uplink[1]));
    wire = MAX(wire, MAX(sum.port[0], sum.port[1]));
    double first = sum.path, core = sum.core;
    if (slowest > 0) {
        first += sum.pair_bytes / slowest;
        wire = MAX(wire, sum.pair_bytes / slowest);
    }
    if (self->fabric->crowded) {
        first += (RANKS_A_CROWDED_CORE - 1) * sum.mean_core;
        core = MAX(core, RANKS_A_CROWDED_CORE * sum.mean_core);
    }
    double next = MAX(MAX(core, wire), sum.pace);
    estimate made = {sum.machine->call + MAX(first, next) + (tiles - 1) * next, BOUND_ROUNDS,
                     find_excess(&sum, of, call)};
    if (MAX(core, wire) * tiles > sum.waiting)
        made.bound = wire > core               ? BOUND_NETWORK
                     : 2 * sum.handling > core ? BOUND_MESSAGES
                                               : BOUND_COPYING;
    return made;
}
