/* Calls among GPUs that a topology file says are joined unevenly. */
#include "pattern.h"
#include "placements.h"
#include "topology/imagined.h"

static const char *(*const joints[])(int, int) = {cube_mesh, dealt_pcie};

static void sum_by_the_file(allfold_comm *comm, int rank, int size) {
    size_t many = TEST_SANITIZED ? 20011 : 300007;
    char *buffer = buffer_new(placed()->variant ? SHARED : PLAIN, 4 * many);
    pattern_round(comm, buffer, buffer, 5, 1);
    pattern_round(comm, buffer, buffer, many, 2);
    for (int peer = 0; peer < size; peer++) {
        const char *kind = joints[placed()->variant](MIN(rank, peer), MAX(rank, peer));
        const char *meant = peer == rank                  ? "self"
                            : strncmp(kind, "NV", 2) == 0 ? "nvlink"
                            : strcmp(kind, "PIX") == 0    ? "pcie_p2p"
                                                          : "host_staged";
        CHECK_CONTAINS(allfold_comm_gpu_transport(comm, peer), meant);
    }
}

TEST(a_topology_file_gives_each_pair_its_path) {
    char names[COUNT_OF(joints)][64];
    if (!device_is_emulated())
        test_skip("only emulated GPUs are joined as any file says");
    for (int i = 0; i < (int)COUNT_OF(joints); i++) {
        int descriptor = memfd_create("topology", 0);
        CHECK(descriptor >= 0 && dprintf(descriptor, "%s", scene_matrix(joints[i])) > 0);
        snprintf(names[i], sizeof names[i], "topology_file=/proc/self/fd/%d", descriptor);
        placements_add(
            (placed_job){ON_GPUS, 8, .body = sum_by_the_file, .setting = names[i], .variant = i});
    }
    placements_run();
}
