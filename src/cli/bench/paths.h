/* Each rank's GPU, and the path that the library has taken from it to every other rank's. */
#ifndef ALLFOLD_CLI_BENCH_PATHS_H
#define ALLFOLD_CLI_BENCH_PATHS_H

#include "allfold.h"
#include "cli/cli.h"
#include "cli/json.h"

/* Start from {0}, which has no ranks. Only rank 0 learns of any. */
typedef struct gpu_paths {
    int ranks;
    allfold_device *devices;
    unsigned char *kinds; /* a row for each rank */
} gpu_paths;

/* Opens the rank's GPU and meets the others on it. Free the paths after a failure too. */
exit_code paths_find(allfold_comm *comm, gpu_paths *self);
void paths_free(gpu_paths *self);

void paths_print(const gpu_paths *self);
void paths_add_json(const gpu_paths *self, json *out);

#endif
