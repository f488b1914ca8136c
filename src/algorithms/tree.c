/* The kinds of tree, each as the arithmetic that gives a rank's parent. */
#include "algorithms/table.h"
#include "algorithms/tree_walk.h"

/* A power of two, so that a level is a whole part of the canonical tree. */
enum { RADIX_BITS = 2 };

/* Of the aligned range of 2^bits ranks that holds `rank`: the root if it is there, or the first. */
static int leader_of(int rank, int bits, int root) {
    return rank >> bits == root >> bits ? root : rank >> bits << bits;
}

/* The ranges do not move with the root, so the order is canonical for every root. */
static tree_edge k_nomial(const allfold_plan *plan, int part, int rank) {
    (void)part;
    int root = allfold_plan_root(plan), bits = RADIX_BITS;
    if (rank == root)
        return (tree_edge){NO_RANK, 0};
    while (leader_of(rank, bits, root) == rank)
        bits += RADIX_BITS;
    return (tree_edge){leader_of(rank, bits, root), bits};
}

/* Node 0 is above a binary tree of the others, numbered in order. Odd nodes are leaves. */
static int in_order_parent(int node, int count) {
    int bit = node & -node, above = (node - bit) | (bit << 1);
    return above < count ? above : node - bit;
}

/* The second tree is the first, shifted by one rank. So a rank that has children in one is a leaf
 * of the other, but for the root, which has one child in each. */
static tree_edge binary(const allfold_plan *plan, int part, int rank) {
    int size = allfold_plan_size(plan), root = allfold_plan_root(plan);
    int node = modulo(rank - root, size) - part;
    if (node <= 0)
        return (tree_edge){rank == root ? NO_RANK : root, 0};
    return (tree_edge){(in_order_parent(node, size - part) + part + root) % size, 0};
}

static tree_edge line(const allfold_plan *plan, int part, int rank) {
    (void)part;
    if (rank == allfold_plan_root(plan))
        return (tree_edge){NO_RANK, 0};
    if (COLLECTIVE_BIT(allfold_plan_collective(plan)) & SERVES_SCANS)
        return (tree_edge){rank - 1, 0};
    int position = allfold_plan_ring_position(plan, 0, rank);
    return (tree_edge){allfold_plan_ring_rank(plan, 0, position - 1), 0};
}

static tree_edge best_links(const allfold_plan *plan, int part, int rank) {
    (void)part;
    return (tree_edge){allfold_plan_tree_parent(plan, rank), 0};
}

static allfold_status tree(allfold_plan *plan) {
    return tree_walk(plan, k_nomial, 1);
}

static allfold_status binary_tree(allfold_plan *plan) {
    return tree_walk(plan, binary, 1);
}

static allfold_status double_tree(allfold_plan *plan) {
    return tree_walk(plan, binary, 2);
}

static allfold_status chain(allfold_plan *plan) {
    return tree_walk(plan, line, 1);
}

static allfold_status graph_tree(allfold_plan *plan) {
    return tree_walk(plan, best_links, 1);
}

#define TREE_TRAITS .streams = SERVES_ROOTED, .funnels = true, .is_modelled = true

const algorithm_row tree_row = {.name = "tree",
                                .summary = "a 4-nomial tree: the fewest messages, in few rounds",
                                .build = tree,
                                .collectives = TREE_MESSAGES | TREE_BLOCKS | SERVES_SCANS,
                                .canonical = SERVES(ALLREDUCE) | SERVES(REDUCE) | SERVES_SCANS,
                                .branches = true,
                                TREE_TRAITS};

const algorithm_row binary_tree_row = {.name = "binary_tree",
                                       .summary = "a pipelined binary tree",
                                       .build = binary_tree,
                                       .collectives = TREE_MESSAGES | TREE_BLOCKS | SERVES_SCANS,
                                       .canonical = SERVES_SCANS,
                                       .branches = true,
                                       TREE_TRAITS};

const algorithm_row double_tree_row = {.name = "double_tree",
                                       .summary = "two binary trees, each with half of the message",
                                       .build = double_tree,
                                       .collectives = TREE_MESSAGES | SERVES_SCANS,
                                       .canonical = SERVES_SCANS,
                                       .branches = true,
                                       TREE_TRAITS};

const algorithm_row chain_row = {.name = "chain",
                                 .summary = "a pipeline through all ranks in a row",
                                 .build = chain,
                                 .collectives = TREE_MESSAGES | SERVES_SCANS,
                                 .canonical = SERVES_SCANS,
                                 .is_in_line = true,
                                 .links = ON_FIRST_RING,
                                 TREE_TRAITS};

const algorithm_row graph_tree_row = {.name = "graph_tree",
                                      .summary = "a spanning tree of the machine's best links",
                                      .build = graph_tree,
                                      .collectives = TREE_MESSAGES | TREE_BLOCKS,
                                      .branches = true,
                                      .links = ON_BEST_TREE,
                                      TREE_TRAITS};
