/* What the control plane of a job that has started costs each rank. */
#include "control/overhead.h"

#include "control/connect/contact.h"
#include "control/watch/watch_state.h"

/* Those of bonds_open. The rank 2^k behind is also ahead by a power of two if the rest is one. */
static size_t count_neighbours(int size) {
    size_t count = 0;
    for (int distance = 1; distance < size; distance *= 2)
        count += __builtin_popcount((unsigned)(size - distance)) == 1 ? 1 : 2;
    return count;
}

overhead overhead_of_job(int size) {
    size_t neighbours = count_neighbours(size);
    size_t row = sizeof(member) + sizeof(endpoint) + sizeof(int) + ROLL_COUNT * sizeof(answer) +
                 sizeof(report) + sizeof(goodbye);
    return (overhead){neighbours, sizeof(overlay) + sizeof(job) + sizeof(watch) +
                                      (size_t)size * row + neighbours * sizeof(contact)};
}
