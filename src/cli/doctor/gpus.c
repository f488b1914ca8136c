/* Checks the CUDA driver and each GPU, and the path between each pair of them. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "cli/doctor/doctor.h"
#include "comm/checkup.h"

enum { MOST_GPUS = 64 };

/* What the processes of the check of peers tell the one that started them. */
typedef struct board {
    int gpus;
    bool may_share; /* GPU 0 */
    char paths[MOST_GPUS][MOST_GPUS][16];
} board;

static board *shared;

static void tell_no_gpu(void) {
    glob_t found;
    bool has_device = glob("/dev/nvidia[0-9]*", 0, NULL, &found) == 0;
    if (getenv("CUDA_VISIBLE_DEVICES"))
        tell_ok("there is no GPU under CUDA_VISIBLE_DEVICES=\"%s\"",
                getenv("CUDA_VISIBLE_DEVICES"));
    else if (has_device)
        tell_warning("put the driver's libcuda.so.1 on the loader's path; in a container, use the "
                     "NVIDIA Container Toolkit",
                     "there is a %s, but %s", found.gl_pathv[0], allfold_last_error());
    else
        tell_ok("there is no GPU");
    globfree(&found);
}

static void check_gpu(int index) {
    allfold_device device = ALLFOLD_DEVICE_INIT;
    text name = {0}, remedy = {0};
    allfold_status status = allfold_device_describe(index, &device);
    text_add(&name, "GPU %d", index);
    if (status == ALLFOLD_OK)
        text_add(&name, " (%s at %s, %zu MiB, sm_%d%d)", device.name, device.bus_id,
                 device.memory / MIB, device.major, device.minor);
    text_add(&remedy, "nvidia-smi -i %s -c DEFAULT", device.uuid);
    compute_mode mode = allfold_private_compute_mode(index);
    if (status == ALLFOLD_OK && mode != COMPUTE_PROHIBITED)
        status = allfold_private_try_kernels(index);
    if (mode == COMPUTE_PROHIBITED)
        tell_failure(remedy.chars, "%s has the compute mode PROHIBITED", name.chars);
    else if (status == ALLFOLD_ERR_UNSUPPORTED)
        tell_failure("build allfold with an nvcc on the PATH that knows this GPU, and is no newer "
                     "than the driver",
                     "%s: %s", name.chars, allfold_last_error());
    else if (status != ALLFOLD_OK)
        tell_failure("see with nvidia-smi who holds the GPU or its memory, and look for Xid lines "
                     "in dmesg",
                     "%s: %s", name.chars, allfold_last_error());
    else
        tell_ok("%s loads allfold's kernels", name.chars);
    if (mode == COMPUTE_EXCLUSIVE)
        tell_warning(remedy.chars,
                     "GPU %d has the compute mode EXCLUSIVE_PROCESS, so without MPS only one "
                     "process can use it",
                     index);
}

void check_gpus(const settings *values) {
    (void)values;
    allfold_status status = allfold_private_try_driver();
    if (status == ALLFOLD_ERR_CUDA) {
        tell_failure("install a driver for CUDA 12 or later whose libcuda.so.1 matches its kernel "
                     "module; with NVSwitch, start nvidia-fabricmanager",
                     "%s", allfold_last_error());
        return;
    }
    int count = allfold_device_count();
    if (count == 0) {
        tell_no_gpu();
        return;
    }
    tell_ok("the CUDA driver offers %d GPU%s", count, plural(count));
    if (allfold_private_try_nvml() == ALLFOLD_OK)
        tell_ok("NVML answers");
    else
        tell_warning("install the driver's libnvidia-ml.so.1; in a container, add utility to "
                     "NVIDIA_DRIVER_CAPABILITIES",
                     "NVLinks are unknown, since %s", allfold_last_error());
    for (int index = 0; index < count; index++)
        check_gpu(index);
}

/* In a child, since a process that has started the driver cannot fork ranks. */
static bool count_gpus(int rank) {
    (void)rank;
    int count = allfold_device_count();
    shared->gpus = MIN(count, MOST_GPUS);
    shared->may_share = count > 0 && allfold_private_compute_mode(0) == COMPUTE_DEFAULT;
    return true;
}

/* The first collective on CUDA memory probes each pair with real data. */
static bool be_gpu_rank(int rank) {
    allfold_comm *comm = trial_run(rank, NULL, ALLFOLD_CUDA, PEERS_REMEDY);
    for (int peer = 0; comm && peer < allfold_comm_size(comm); peer++) {
        const char *path = allfold_comm_gpu_transport(comm, peer);
        snprintf(shared->paths[rank][peer], sizeof shared->paths[rank][peer], "%s",
                 path ? path : "");
    }
    allfold_comm_destroy(comm);
    return comm != NULL;
}

static text list_pairs(const char *path) {
    text out = {0};
    bool is_all = true;
    for (int a = 0; a < shared->gpus; a++) {
        for (int b = a + 1; b < shared->gpus; b++) {
            bool takes_it = strcmp(shared->paths[a][b], path) == 0;
            is_all &= takes_it;
            if (takes_it)
                text_add(&out, "%s %d-%d", out.length ? "," : "GPUs", a, b);
        }
    }
    if (is_all && shared->gpus > 2 && out.length) {
        out = (text){0};
        text_add(&out, "all %d GPUs", shared->gpus);
    }
    return out;
}

static void tell_paths(const settings *values) {
    static const struct {
        const char *name;
        bool is_direct;
    } paths[] = {{"same_gpu", true},
                 {"nvlink", true},
                 {"pcie_p2p", true},
                 {"host_staged", false},
                 {"proxy", false}};
    bool may_be_direct = is_allowed(values, ALLOW_GPU_PATHS);
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        text pairs = list_pairs(paths[i].name);
        if (pairs.length && (paths[i].is_direct || !may_be_direct))
            tell_ok("%s joins %s", paths[i].name, pairs.chars);
        else if (pairs.length)
            tell_warning("see nvidia-smi topo -p2p r; where the GPUs can do it, turn off ACS on "
                         "the PCIe bridges or boot with iommu=pt, and look at ALLFOLD_TRANSPORTS",
                         "no peer access: %s joins %s, through host memory%s", paths[i].name,
                         pairs.chars, isolation_take_log().chars);
    }
    text rest = isolation_take_log();
    if (rest.length)
        tell_warning(PEERS_REMEDY, "the library gave a warning%s", rest.chars);
}

void check_peers(const settings *values) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        tell_failure("lift ulimit -v", "cannot map memory: %m");
        return;
    }
    if (!isolation_run_ranks(1, count_gpus, PEERS_REMEDY))
        return;
    int gpus = shared->gpus, ranks = MAX(gpus, 2);
    if (gpus < 2 && !shared->may_share) {
        tell_ok("there is no pair of GPUs");
        return;
    }
    if (!trial_prepare(ranks, PEERS_REMEDY) ||
        !isolation_run_ranks(ranks, be_gpu_rank, PEERS_REMEDY))
        return;
    tell_ok("%d processes on %d GPU%s got the right all-reduces", ranks, gpus, plural(gpus));
    if (gpus == 1)
        tell_ok("%s joins the two", shared->paths[0][1]);
    tell_paths(values);
}
