/* Each rank's GPU, and the path that the library has taken from it to every other rank's. */
#include "cli/bench/paths.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/bench/gpu.h"

static const char *const names[] = {"self",        "same_gpu", "nvlink", "pcie_p2p",
                                    "host_staged", "proxy",    "unknown"};

static unsigned char kind_of(const char *name) {
    unsigned char kind = 0;
    while (kind < COUNT_OF(names) - 1 && !(name && strcmp(name, names[kind]) == 0))
        kind++;
    return kind;
}

static exit_code gather(allfold_comm *comm, void *in_place, size_t bytes) {
    allfold_call call = measure_host_call();
    return measure_status(allfold_gather(comm, in_place, in_place, bytes, ALLFOLD_U8, 0, &call));
}

/* The paths are chosen in the first collective on CUDA memory, which a barrier is not. */
static exit_code meet_on_gpus(allfold_comm *comm) {
    allfold_call call = ALLFOLD_CALL_INIT;
    CLI_TRY(gpu_open(allfold_comm_rank(comm)));
    call.stream = gpu_stream();
    call.on_stream = 1;
    call.memory = ALLFOLD_CUDA;
    call.algorithm = "auto";
    CLI_TRY(measure_status(allfold_allreduce(comm, NULL, NULL, 0, ALLFOLD_U8, ALLFOLD_SUM, &call)));
    return measure_status(allfold_comm_sync(comm));
}

exit_code paths_find(allfold_comm *comm, gpu_paths *self) {
    int rank = allfold_comm_rank(comm), size = allfold_comm_size(comm);
    size_t rows = rank == 0 ? (size_t)size : 1;
    CLI_TRY(meet_on_gpus(comm));
    self->devices = calloc(rows, sizeof *self->devices);
    self->kinds = calloc(rows, (size_t)size);
    if (!self->devices || !self->kinds)
        return cli_fail("out of memory");
    self->devices[0] = (allfold_device)ALLFOLD_DEVICE_INIT;
    CLI_TRY(measure_status(allfold_device_describe(gpu_of_rank(rank), self->devices)));
    for (int peer = 0; peer < size; peer++)
        self->kinds[peer] = peer == rank ? 0 : kind_of(allfold_comm_gpu_transport(comm, peer));
    CLI_TRY(gather(comm, self->devices, sizeof *self->devices));
    CLI_TRY(gather(comm, self->kinds, (size_t)size));
    self->ranks = rank == 0 ? size : 0;
    return EXIT_OK;
}

void paths_free(gpu_paths *self) {
    free(self->devices);
    free(self->kinds);
}

static size_t kind_between(const gpu_paths *self, int rank, int peer) {
    return MIN(self->kinds[(size_t)rank * self->ranks + peer], COUNT_OF(names) - 1);
}

static void print_rank(const gpu_paths *self, int rank, bool *chosen) {
    const char *separator = ":";
    printf("# rank %d on %s at %s", rank, self->devices[rank].name, self->devices[rank].bus_id);
    for (size_t kind = 1; kind < COUNT_OF(names); kind++) {
        text peers = {0};
        bool is_used = false;
        for (int peer = 0; peer < self->ranks; peer++) {
            chosen[peer] = kind_between(self, rank, peer) == kind;
            is_used |= chosen[peer];
        }
        if (!is_used)
            continue;
        text_add_ranks(&peers, chosen, self->ranks);
        printf("%s %s to %s", separator, names[kind], peers.chars);
        separator = ";";
    }
    printf("\n");
}

void paths_print(const gpu_paths *self) {
    bool *chosen = calloc((size_t)self->ranks + 1, sizeof *chosen);
    for (int rank = 0; chosen && rank < self->ranks; rank++)
        print_rank(self, rank, chosen);
    free(chosen);
}

void paths_add_json(const gpu_paths *self, json *out) {
    if (self->ranks == 0)
        return;
    json_open(out, "gpus", '[');
    for (int rank = 0; rank < self->ranks; rank++) {
        json_open(out, NULL, '{');
        json_string(out, "name", self->devices[rank].name);
        json_string(out, "uuid", self->devices[rank].uuid);
        json_string(out, "bus_id", self->devices[rank].bus_id);
        json_open(out, "paths", '[');
        for (int peer = 0; peer < self->ranks; peer++)
            json_string(out, NULL, names[kind_between(self, rank, peer)]);
        json_close(out, ']');
        json_close(out, '}');
    }
    json_close(out, ']');
}
