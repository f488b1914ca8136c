/* What allfold sim learns from this machine: its cores, its constants, and real times. */
#include <hwloc.h>

#include "cli/launch/cores.h"
#include "cli/sim/sim.h"
#include "exec/calibrate.h"

host host_find(void) {
    host found = {1, 1};
    hwloc_topology_t topology;
    if (hwloc_topology_init(&topology) != 0)
        return found;
    hwloc_cpuset_t usable = hwloc_bitmap_alloc();
    if (usable && hwloc_topology_load(topology) == 0 &&
        hwloc_get_cpubind(topology, usable, HWLOC_CPUBIND_THREAD) == 0 &&
        hwloc_topology_restrict(topology, usable, HWLOC_RESTRICT_FLAG_REMOVE_CPULESS) == 0) {
        found.cores = MAX(hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU), 1);
        found.sockets = MAX(hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PACKAGE), 1);
    }
    hwloc_bitmap_free(usable);
    hwloc_topology_destroy(topology);
    return found;
}

static void bind_thread(const void *shares, int thread) {
    cores_bind(shares, thread);
}

/* Threads sit where the launcher would put ranks. Their links cross sockets as ranks' do, so one
 * figure serves for both kinds. */
exit_code host_calibrate(const study *self, int ranks, sim_machine *machine, text *links) {
    int threads = MAX(MIN(ranks, host_find().cores), 2);
    size_t largest = 0;
    for (int i = 0; i < self->calls.size_count; i++)
        largest = MAX(largest, self->calls.sizes[i]);
    core_shares *shares = cores_share(threads);
    calibration request = {threads,     2 * largest, self->calls.dtype, self->calls.time_each,
                           bind_thread, shares};
    fabric_link shm;
    allfold_status status = allfold_private_calibrate(&request, machine, &shm);
    cores_free(shares);
    if (status != ALLFOLD_OK)
        return cli_fail("cannot calibrate: %s", allfold_last_error());
    for (int across = 0; across <= 1; across++)
        text_add(links, "%s=%.0fMB/s@%.0fns ", across ? "cross_socket" : "shm",
                 MAX(shm.bandwidth / 1e6, 1), shm.latency * 1e9);
    return EXIT_OK;
}

static exit_code measure_size(study *self, bench *run, int size) {
    const char *names[MOST_LISTED] = {NULL};
    entrant *entered[MOST_LISTED];
    bench_result results[MOST_LISTED];
    int count = 0;
    for (entrant *each = self->entrants; each < self->entrants + self->entrant_count; each++) {
        entered[count] = each;
        names[count] = each->name.chars;
        count += measure_serves(run, self->counts[size], each->name.chars);
    }
    CLI_TRY(measure_contest(run, self->counts[size], names, count, results));
    for (int i = 0; i < count; i++) {
        if (results[i].wrong > 0)
            return cli_fail("%s gave wrong results", names[i]);
        entered[i]->measured[size] = results[i].seconds;
    }
    return EXIT_OK;
}

exit_code host_measure(study *self, int *rank) {
    allfold_comm *comm = NULL;
    if (measure_status(allfold_comm_create(NULL, &comm)) != EXIT_OK)
        return EXIT_FAILED;
    *rank = allfold_comm_rank(comm);
    size_t most = 0;
    for (int size = 0; size < self->calls.size_count; size++)
        most = MAX(most, self->counts[size]);
    bench *run = NULL;
    exit_code code = measure_open(comm, &self->calls, most, &run);
    for (int size = 0; code == EXIT_OK && size < self->calls.size_count; size++)
        code = measure_size(self, run, size);
    allfold_comm_destroy(comm);
    measure_close(run);
    return code;
}
