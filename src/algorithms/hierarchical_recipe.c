/* Reads a hierarchy's recipe. */
#include "algorithms/hierarchical.h"
#include "algorithms/registry.h"

/* With leaders, and with shares. */
static const hierarchy_phases phases[COLLECTIVE_COUNT][2] = {
    [ALLFOLD_ALLREDUCE] = {{ALLFOLD_REDUCE, ALLFOLD_BROADCAST},
                           {ALLFOLD_REDUCE_SCATTER, ALLFOLD_ALLGATHER}},
    [ALLFOLD_REDUCE] = {{ALLFOLD_REDUCE, NO_PHASE}, {ALLFOLD_REDUCE_SCATTER, ALLFOLD_GATHER}},
    [ALLFOLD_BROADCAST] = {{NO_PHASE, ALLFOLD_BROADCAST}, {ALLFOLD_SCATTER, ALLFOLD_ALLGATHER}},
    [ALLFOLD_ALLGATHER] = {{ALLFOLD_GATHER, ALLFOLD_BROADCAST}, {NO_PHASE, ALLFOLD_ALLGATHER}},
    [ALLFOLD_REDUCE_SCATTER] = {{ALLFOLD_REDUCE, ALLFOLD_SCATTER},
                                {ALLFOLD_REDUCE_SCATTER, NO_PHASE}},
    [ALLFOLD_GATHER] = {{ALLFOLD_GATHER, NO_PHASE}, {NO_PHASE, ALLFOLD_GATHER}},
    [ALLFOLD_SCATTER] = {{NO_PHASE, ALLFOLD_SCATTER}, {ALLFOLD_SCATTER, NO_PHASE}},
};

/* Between hosts, likewise. Halving and doubling stands in for those that are not canonical. */
static const algorithm_id defaults[COLLECTIVE_COUNT][2] = {
    [ALLFOLD_ALLREDUCE] = {ALGORITHM_TREE, ALGORITHM_RING},
    [ALLFOLD_REDUCE] = {ALGORITHM_TREE, ALGORITHM_CHAIN},
    [ALLFOLD_BROADCAST] = {ALGORITHM_TREE, ALGORITHM_CHAIN},
    [ALLFOLD_ALLGATHER] = {ALGORITHM_CIRCULANT, ALGORITHM_RING},
    [ALLFOLD_REDUCE_SCATTER] = {ALGORITHM_CIRCULANT, ALGORITHM_RING},
    [ALLFOLD_GATHER] = {ALGORITHM_TREE, ALGORITHM_MESH_ONE_SHOT},
    [ALLFOLD_SCATTER] = {ALGORITHM_TREE, ALGORITHM_MESH_ONE_SHOT},
};

/* A user's algorithm claims no order: the verifier judges the whole hierarchy. */
static bool serves(algorithm_id id, allfold_collective collective, bool ordered) {
    return id != ALGORITHM_AUTO && collective != NO_PHASE &&
           algorithm_serves(algorithm_get(id), collective, ordered && id < ALGORITHM_COUNT);
}

bool hierarchical_shares(recipe named) {
    if (!algorithm_is_users(named.inner))
        return !algorithm_rows[named.inner]->funnels;
    return serves(named.inner, ALLFOLD_REDUCE_SCATTER, false) ||
           serves(named.inner, ALLFOLD_ALLGATHER, false);
}

hierarchy_phases hierarchical_phases(recipe named, allfold_collective collective) {
    return phases[collective_rows[collective].pattern][hierarchical_shares(named)];
}

/* On blocks the two meshes are one. */
static algorithm_id resolve(recipe named, algorithm_id id, allfold_collective collective) {
    if (id != ALGORITHM_MESH && id != ALGORITHM_MESH_TWO_SHOT)
        return id;
    bool twice = id == ALGORITHM_MESH_TWO_SHOT || hierarchical_shares(named);
    return twice && serves(ALGORITHM_MESH_TWO_SHOT, collective, false) ? ALGORITHM_MESH_TWO_SHOT
                                                                       : ALGORITHM_MESH_ONE_SHOT;
}

algorithm_id hierarchical_choose(recipe named, bool on_one_host, allfold_collective collective,
                                 bool ordered) {
    algorithm_id id = resolve(named, on_one_host ? named.inner : named.outer, collective);
    if (serves(id, collective, ordered))
        return id;
    if (on_one_host)
        return resolve(named, ALGORITHM_MESH, collective);
    id = defaults[collective][hierarchical_shares(named)];
    return serves(id, collective, ordered) ? id : ALGORITHM_HALVING_DOUBLING;
}

bool hierarchical_streams(algorithm_id id, allfold_collective collective) {
    return algorithm_get(id)->streams & COLLECTIVE_BIT(collective_rows[collective].pattern);
}

static bool has_a_use(recipe named, allfold_collective pattern, bool ordered) {
    hierarchy_phases around = hierarchical_phases(named, pattern);
    allfold_collective each[] = {around.up, around.down};
    bool used = false;
    for (int i = 0; i < 2; i++)
        used |= serves(resolve(named, named.inner, each[i]), each[i], ordered);
    return used;
}

const char *hierarchical_objection(recipe named, allfold_collective collective, bool ordered) {
    allfold_collective pattern = collective_rows[collective].pattern;
    ordered &= collective != ALLFOLD_BARRIER;
    if (!algorithm_serves(&hierarchical_row, collective, ordered))
        return "hierarchies do not serve this collective";
    if (named.inner == ALGORITHM_HIERARCHICAL || named.outer == ALGORITHM_HIERARCHICAL)
        return "a hierarchy is made of plain algorithms";
    if (named.inner == ALGORITHM_AGGREGATE || named.outer == ALGORITHM_AGGREGATE)
        return "aggregate combines a host's ranks itself, so it is no part of a hierarchy";
    if (named.outer && !serves(resolve(named, named.outer, pattern), pattern, ordered))
        return serves(named.outer, pattern, false)
                   ? "the algorithm between hosts does not keep the canonical order"
                   : "the algorithm between hosts does not serve this collective";
    if (named.inner && !has_a_use(named, pattern, ordered))
        return has_a_use(named, pattern, false)
                   ? "the algorithm within a host does not keep the canonical order"
                   : "the algorithm within a host serves none of the phases there";
    return NULL;
}
