/* Runs one rank's calls on CUDA memory. */
#include "exec/gpu/state.h"
#include <stdlib.h>
allfold_status gpu_create(const gpu_context *context, gpu **made) {
    *made = calloc(1, sizeof **made);
    (*made)->comm = *context;
    return ALLFOLD_OK;
}
void gpu_destroy(gpu *self) {
    free(self);
}
allfold_status gpu_sync(gpu *self) {
    (void)self;
    return ALLFOLD_OK;
}
