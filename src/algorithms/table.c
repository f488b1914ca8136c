/* The table of built-in algorithms. */
#include "algorithms/table.h"

const algorithm_row auto_row = {.name = "auto",
                                .summary = "the library's choice",
                                .collectives = ~0U,
                                .canonical = ~0U,
                                .direct = ~0U,
                                .is_modelled = true};

const algorithm_row *const algorithm_rows[ALGORITHM_COUNT] = {
#define ALGORITHM(id, name) &name##_row,
#include "algorithms/table.def"
#undef ALGORITHM
};

bool algorithm_serves(const algorithm_row *row, allfold_collective collective, bool ordered) {
    const collective_row *call = &collective_rows[collective];
    uint32_t served = row->collectives;
    if (ordered && call->reduces && collective != ALLFOLD_BARRIER)
        served &= row->canonical;
    if (call->counts == COUNTS_PRIVATE)
        served &= row->direct;
    return served & COLLECTIVE_BIT(call->pattern);
}
