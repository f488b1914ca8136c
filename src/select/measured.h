/* The choices that rest on measurements, and not on the cost model. */
#ifndef ALLFOLD_SELECT_MEASURED_H
#define ALLFOLD_SELECT_MEASURED_H

#include "base/util.h"
#include "select/select.h"

/* Ranks that all share memory over links that are alike, and an all-reduce of two. */
static inline bool measured_covers(const fabric *joined, const call_shape *call) {
    bool pair = joined->size == 2 && collective_rows[call->collective].pattern == ALLFOLD_ALLREDUCE;
    return pair || (!joined->networked && joined->shape == SHAPE_MESH);
}

/* For a collective that both meshes serve. One shot saves an exchange, and has a rank read size - 1
 * times the message in place of 2. Of a broadcast it reads it once either way, and between two
 * ranks one way, the first stages while the second works. */
static inline algorithm_id measured_mesh(const fabric *joined, const call_shape *call) {
    size_t most = joined->networked || joined->crowded ? 128 * KIB : 16 * KIB;
    bool small = joined->size == 1 || call->bytes <= most / (size_t)(joined->size - 1);
    bool piped = call->collective == ALLFOLD_BROADCAST ||
                 (joined->size == 2 && collective_is_one_way(&collective_rows[call->collective]));
    return small || piped ? ALGORITHM_MESH_ONE_SHOT : ALGORITHM_MESH_TWO_SHOT;
}

/* Where another algorithm beat that of measured_mesh among 16 ranks with a core each; otherwise
 * ALGORITHM_AUTO. All keep the order that an ordered call needs. */
static inline algorithm_id measured_exception(const fabric *joined, const call_shape *call) {
    static const struct {
        allfold_collective collective;
        size_t from, below;
        algorithm_id algorithm;
    } rows[] = {{ALLFOLD_BROADCAST, 128 * KIB, SIZE_MAX, ALGORITHM_MESH_TWO_SHOT},
                {ALLFOLD_REDUCE, KIB, 8 * KIB, ALGORITHM_TREE},
                {ALLFOLD_SCAN, 2 * KIB, 8 * KIB, ALGORITHM_RECURSIVE_DOUBLING},
                {ALLFOLD_EXSCAN, 2 * KIB, 8 * KIB, ALGORITHM_RECURSIVE_DOUBLING},
                {ALLFOLD_SCAN, 2 * MIB, SIZE_MAX, ALGORITHM_CHAIN},
                {ALLFOLD_EXSCAN, 2 * MIB, SIZE_MAX, ALGORITHM_CHAIN}};
    bool alike = joined->size >= 12 && joined->size <= 24 && !joined->crowded;
    for (size_t i = 0; alike && i < COUNT_OF(rows); i++)
        if (rows[i].collective == call->collective && rows[i].from <= call->bytes &&
            call->bytes < rows[i].below)
            return rows[i].algorithm;
    return ALGORITHM_AUTO;
}

/* For when all buffers are mapped. With nothing to stage, two shots share the work among the ranks.
 * The bits are those of the choice for ordinary buffers. */
static inline algorithm_id measured_mapped(const fabric *joined, const call_shape *call) {
    allfold_collective collective = call->collective;
    bool shares = collective == ALLFOLD_ALLREDUCE || collective == ALLFOLD_REDUCE ||
                  (collective == ALLFOLD_BROADCAST && joined->size == 2);
    return shares ? ALGORITHM_MESH_TWO_SHOT : measured_mesh(joined, call);
}

/* Whether each host's share of the call is a long stream. TCP fills a link best with one of those
 * that never pauses, as in a ring or a chain: at 200 Mbit/s a mesh took a seventh longer, two trees
 * a third, and halving and doubling half as long again. */
static inline bool measured_streams(const fabric *joined, const call_shape *call) {
    const collective_row *row = &collective_rows[call->collective];
    size_t hosts = (size_t)joined->group_counts[ALLFOLD_LEVEL_HOST];
    size_t blocks = collective_has_blocks(row) ? (size_t)joined->size : 1;
    bool goes_round = row->pattern == ALLFOLD_ALLREDUCE || row->pattern == ALLFOLD_ALLGATHER ||
                      row->pattern == ALLFOLD_REDUCE_SCATTER || row->pattern == ALLFOLD_BROADCAST ||
                      row->pattern == ALLFOLD_REDUCE;
    return goes_round && hosts > 1 && !joined->on_gpus && call->bytes >= 256 * KIB * hosts / blocks;
}

/* Where data flows one way, the receiver is idle until the first piece comes, so a message of
 * middle size is cut in four. */
static inline size_t measured_tile_bytes(const fabric *joined, const call_shape *call) {
    if (joined->on_gpus)
        return 4 * MIB; /* in all channels together */
    const collective_row *row = &collective_rows[call->collective];
    size_t hosts = (size_t)joined->group_counts[ALLFOLD_LEVEL_HOST];
    /* Along a chain of hosts, every hop delays the end by one piece. */
    if (hosts > 2 && collective_is_one_way(row) && !collective_has_blocks(row))
        return MIN(MAX(call->bytes / (8 * hosts), 256 * KIB), MIB);
    if (measured_streams(joined, call) && !collective_is_one_way(row))
        return 2 * MIB;
    if (joined->networked)
        return MIB;
    /* A pair has two chunks at most. Smaller pieces leave room in L2 for its buffers, and let one
     * rank start sooner on what the other has sent: up to a quarter of a call of 256 KiB to 1 MiB.
     */
    bool is_pair = joined->size == 2 && !joined->crowded;
    if (is_pair && (collective_has_blocks(row) || row->pattern == ALLFOLD_ALLREDUCE))
        return collective_has_blocks(row) ? 128 * KIB : 256 * KIB;
    bool piped = !joined->crowded && collective_is_one_way(row) && !collective_has_blocks(row) &&
                 measured_mesh(joined, call) == ALGORITHM_MESH_ONE_SHOT;
    return piped ? MIN(call->bytes, 512 * KIB) : 512 * KIB;
}

/* For an algorithm that uses mapped buffers. */
static inline bool measured_offers(const call_shape *call) {
    return collective_rows[call->collective].counts == COUNTS_EQUAL && call->bytes >= 8 * KIB;
}

#endif
