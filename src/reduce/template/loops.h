/* The loops over rounds. They read the sources from element `from` on, and write from element `to`
 * on. A round reads before it writes, and no element is read twice, so they work in place. */
#ifndef ALLFOLD_REDUCE_TEMPLATE_LOOPS_H
#define ALLFOLD_REDUCE_TEMPLATE_LOOPS_H

#include "reduce/template/fold.h"

/* Instrumenting a copy of each loop for each kernel takes minutes. So in a sanitizer build the
 * kernels share the loops, which then call the arithmetic through its pointers. */
#if defined(REDUCE_SHARE_LOOPS)
#define SPECIALISED OUT_OF_LINE
#else
#define SPECIALISED INLINE
#endif

enum { PREFETCH_BYTES = 512, LOOKAHEAD_BYTES = 1024 };

SPECIALISED void fold_vectors(const arithmetic *math, const reduce_args *args, size_t from,
                              size_t to, size_t count) {
    vec waiting[MAX_DEPTH], value;
    for (size_t done = 0; done < count; done += lanes_of(math)) {
        strip shape = {.vectors = 1, .lanes = MIN(count - done, lanes_of(math))};
        fold_by_2(math, shape, args, from + done, waiting, &value);
        finish(math, shape, args, to + done, &value);
    }
}

/* One vector of exactly two sources. It needs no loop and no stack frame. */
SPECIALISED void fold_short(const arithmetic *math, const reduce_args *args, size_t at,
                            size_t count) {
    strip shape = {.vectors = 1, .lanes = count};
    vec left, right;
    fetch(math, shape, args, 0, at, &left);
    fetch(math, shape, args, 1, at, &right);
    left = math->combine(left, right);
    finish(math, shape, args, at, &left);
}

/* A whole call of two sources that is shorter than a strip. */
SPECIALISED void fold_brief(const arithmetic *math, const reduce_args *args) {
    size_t at = 0, count = args->count;
    for (; count - at >= lanes_of(math); at += lanes_of(math))
        fold_short(math, args, at, lanes_of(math));
    if (at < count)
        fold_short(math, args, at, count % lanes_of(math));
}

/* A whole call of 8 bytes: one of the widest scalars, and the usual test of latency. */
SPECIALISED void fold_word(const arithmetic *math, const reduce_args *args) {
    strip shape = {.vectors = 1, .lanes = 8 / math->element_bytes};
    vec waiting[MAX_DEPTH], value;
    fold_by_4(math, shape, args, 0, waiting, &value);
    finish(math, shape, args, 0, &value);
}

/* ---- Whole strips ----
 * These work on private copies of the arguments, which can stay in registers across stores. */

INLINE size_t output_bytes(const arithmetic *math, const reduce_args *args) {
    return args->final ? math->element_bytes : math->partial_bytes;
}

INLINE size_t strip_elements(const arithmetic *math) {
    return STRIP_VECTORS * lanes_of(math);
}

INLINE strip strip_of(const arithmetic *math, bool streams) {
    return (strip){.vectors = STRIP_VECTORS,
                   .lanes = lanes_of(math),
                   .woven = math->widen == widen_bf16,
                   .streams = streams};
}

/* A Xeon's stores wait in turn for their lines. Asking for those early saves a tenth to a fifth of
 * a call of 1 MiB, and asking for sources a tenth of one that bypasses the cache. An EPYC gains
 * nothing. Returns the element from which there is nothing left to ask for. */
INLINE size_t find_lookahead_end(const arithmetic *math, size_t count) {
    size_t ahead = LOOKAHEAD_BYTES / math->element_bytes;
    return count > 4 * ahead && cpu_is_intel() ? count - ahead : 0;
}

INLINE void look_ahead(const arithmetic *math, const reduce_args *args, size_t from, size_t to) {
    const size_t ahead = LOOKAHEAD_BYTES / math->element_bytes;
    const size_t size = output_bytes(math, args);
    /* More than eight at once gain nothing. */
    for (int d = args->streamed; d < args->destination_count && args->destination_count <= 8; d++)
        for (size_t at = 0; at < strip_elements(math) * size; at += CACHE_LINE)
            cpu_prefetch_to_write((char *)args->destinations[d] + (to + ahead) * size + at);
    for (int s = 0; args->streamed && s < args->source_count; s++) {
        const size_t own =
            is_widened(math) && args->partial[s] ? math->partial_bytes : math->element_bytes;
        for (size_t at = 0; at < strip_elements(math) * own; at += CACHE_LINE)
            __builtin_prefetch((const char *)args->sources[s] + (from + ahead) * own + at, 0, 2);
    }
}

SPECIALISED void fold_strips(const arithmetic *math, const reduce_args *shared, size_t from,
                             size_t to, size_t count) {
    const reduce_args args = *shared;
    vec waiting[MAX_DEPTH * STRIP_VECTORS], values[STRIP_VECTORS];
    strip shape = strip_of(math, false);
    for (size_t done = 0; done < count; done += strip_elements(math)) {
        fold_by_2(math, shape, &args, from + done, waiting, values);
        finish(math, shape, &args, to + done, values);
    }
}

/* The stride prefetcher follows an instruction, and is misled by one that visits several buffers.
 * On Zen 4, taking 16 evenly spaced sources four at a time halves the speed, and a loop over eight
 * destinations loses a quarter of it. */
SPECIALISED void fold_strips_of_many(const arithmetic *math, const reduce_args *shared, size_t from,
                                     size_t to, size_t count) {
    const reduce_args args = *shared;
    vec waiting[MAX_DEPTH * STRIP_VECTORS], values[STRIP_VECTORS];
    strip shape = strip_of(math, true);
    shape.fans_out = true;
    for (size_t done = 0, end = find_lookahead_end(math, count); done < count;
         done += strip_elements(math)) {
        if (done < end)
            look_ahead(math, &args, from + done, to + done);
#if VECTOR_BYTES == 64
        fold_by_16(math, shape, &args, from + done, waiting, values);
#else
        fold_by_8(math, shape, &args, from + done, waiting, values);
#endif
        finish(math, shape, &args, to + done, values);
    }
}

/* Conversions fill the processor's window, which with two sources leaves too few loads in flight to
 * hide the way to another core's cache; elsewhere prefetching gains nothing on Zen 4. It
 * stops short of the end, because what lies past that may be a slot that a peer is filling. */
SPECIALISED void fold_strips_of_two(const arithmetic *math, const reduce_args *shared, size_t from,
                                    size_t to, size_t count) {
    const void *sources[] = {shared->sources[0], shared->sources[1]};
    bool widened = is_widened(math);
    bool partial[] = {widened && shared->partial[0], widened && shared->partial[1]};
    reduce_args args = *shared;
    args.sources = sources;
    args.partial = partial;
    args.source_count = 2;

    vec values[STRIP_VECTORS];
    strip shape = strip_of(math, true);
    size_t ahead = PREFETCH_BYTES / math->element_bytes;
    shape.prefetches = widened;
    for (size_t done = 0, end = find_lookahead_end(math, count); done < count;
         done += strip_elements(math)) {
        if (done < end)
            look_ahead(math, &args, from + done, to + done);
        shape.ahead = done + ahead < count ? ahead : 0;
        fold_2(math, shape, &args, 0, from + done, values);
        finish(math, shape, &args, to + done, values);
    }
}

#endif
