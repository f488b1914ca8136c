/* Scales inputs into buffers that stay in L1, and lets the plain kernels combine those. */
#include "reduce/scaled.h"

#include <string.h>

#include "base/util.h"
#include "reduce/fp_mode.h"

/* Runs of a power of two of sources are whole subtrees of the canonical tree. */
enum { FAN = 8, BATCH_BYTES = 2048 };

typedef struct batch {
    const reduce_args *args;
    reduce_kernel combine;
    reduce_scaler scale;
    double factors[2]; /* of an input, and of a rounded value */
    size_t element_bytes, partial_bytes;
    size_t at, count; /* elements */
} batch;

static const bool all_partial[FAN] = {true, true, true, true, true, true, true, true};

static const void *scale_source(const batch *now, int index, void *spare) {
    const reduce_args *args = now->args;
    if (args->partial[index])
        return (const char *)args->sources[index] + now->at * now->partial_bytes;
    const void *source = (const char *)args->sources[index] + now->at * now->element_bytes;
    now->scale(source, spare, now->count, &now->factors[args->rounded && args->rounded[index]]);
    return spare;
}

/* `step` names the destinations. */
static void fold(const batch *now, int first, int count, reduce_args step) {
    _Alignas(CACHE_LINE) char spares[FAN][BATCH_BYTES];
    const void *sources[FAN];
    int run = 1, used = 0;
    while (run < (count + FAN - 1) / FAN)
        run *= FAN;
    for (int done = 0; done < count; done += run, used++) {
        void *spare = spares[used];
        sources[used] = run == 1 ? scale_source(now, first + done, spare) : spare;
        if (run > 1)
            fold(now, first + done, MIN(run, count - done),
                 (reduce_args){.destinations = &spare, .destination_count = 1});
    }
    step.sources = sources;
    step.source_count = used;
    step.partial = all_partial;
    step.count = now->count;
    now->combine(&step);
}

static void run_batch(const batch *now) {
    const reduce_args *args = now->args;
    size_t size = args->final ? now->element_bytes : now->partial_bytes;
    _Alignas(CACHE_LINE) char stage[BATCH_BYTES];
    void *destinations[FAN] = {stage};
    bool is_direct = args->destination_count <= FAN;
    for (int i = 0; is_direct && i < args->destination_count; i++)
        destinations[i] = (char *)args->destinations[i] + now->at * size;
    fold(now, 0, args->source_count,
         (reduce_args){.destinations = destinations,
                       .destination_count = is_direct ? args->destination_count : 1,
                       .ranks = args->ranks,
                       .final = args->final});
    for (int i = 0; !is_direct && i < args->destination_count; i++)
        memcpy((char *)args->destinations[i] + now->at * size, stage, now->count * size);
}

void scaled_reduce(const reduce_variant *variant, const reduce_args *args, double scale,
                   double rounded_scale) {
    allfold_dtype dtype = args->context->dtype;
    batch now = {.args = args,
                 .combine = variant->kernels[dtype][args->context->op],
                 .scale = variant->scalers[dtype],
                 .factors = {scale, rounded_scale},
                 .element_bytes = allfold_dtype_size(dtype),
                 .partial_bytes = MAX(allfold_dtype_size(dtype), sizeof(float))};
    fp_mode callers = fp_mode_enter();
    for (; now.at < args->count; now.at += now.count) {
        now.count = MIN(BATCH_BYTES / now.partial_bytes, args->count - now.at);
        run_batch(&now);
    }
    fp_mode_leave(callers);
}
