/* Builds one kernel from the loops, in one of three grades, so that the build spends its time where
 * the calls are.
 *   PLAIN     one vector at a time
 *   UNROLLED  a loop over strips too
 *   TUNED     loops for two sources, for many and for 8 bytes; streamed stores from registers */
#ifndef ALLFOLD_REDUCE_TEMPLATE_ENTRY_H
#define ALLFOLD_REDUCE_TEMPLATE_ENTRY_H

#include "reduce/fp_mode.h"
#include "reduce/template/drive.h"
#include "reduce/template/loops.h"

INLINE bool needs_other_mode(bool floating) {
    return floating && UNLIKELY(!fp_mode_is_default(fp_mode_get()));
}

INLINE void enter_untuned(const arithmetic *math, bool floating, fold_loop vectors,
                          fold_loop strips, const reduce_args *args) {
    if (needs_other_mode(floating))
        drive_in_default_mode(args, strips, output_bytes(math, args), false);
    else if (args->count < strip_elements(math))
        vectors(args, 0, 0, args->count);
    else
        drive(args, strips, output_bytes(math, args), false);
}

typedef struct tuned_parts {
    fold_loop vectors, two, many;
    reduce_kernel word, brief;
} tuned_parts;

INLINE void enter_tuned(const arithmetic *math, bool floating, tuned_parts parts,
                        const reduce_args *args) {
    size_t count = args->count, word = 8 / math->element_bytes;
    bool has_two = args->source_count == 2;
    if (needs_other_mode(floating))
        drive_in_default_mode(args, has_two ? parts.two : parts.many, output_bytes(math, args),
                              true);
    else if (LIKELY(count == word && has_two))
        fold_short(math, args, 0, word);
    else if (count == word)
        parts.word(args);
    else if (count < strip_elements(math) && has_two)
        parts.brief(args);
    else if (count < strip_elements(math))
        parts.vectors(args, 0, 0, count);
    else if (count < MIN_ALIGNED_BYTES / math->element_bytes && !args->streamed)
        (has_two ? parts.two : parts.many)(args, 0, 0, count);
    else
        drive(args, has_two ? parts.two : parts.many, output_bytes(math, args), true);
}

#define LOOP(name)                                                                                 \
    OUT_OF_LINE void name(const reduce_args *args, size_t from, size_t to, size_t count)

/* The arguments after `name` are the fields of an arithmetic. */
#define KERNEL_BASE(name, ...)                                                                     \
    static const arithmetic name##_math = {__VA_ARGS__};                                           \
    LOOP(name##_vectors) {                                                                         \
        fold_vectors(&name##_math, args, from, to, count);                                         \
    }

#define KERNEL_PLAIN(name, floating, ...)                                                          \
    KERNEL_BASE(name, __VA_ARGS__)                                                                 \
    static void name(const reduce_args *args) {                                                    \
        enter_untuned(&name##_math, floating, name##_vectors, name##_vectors, args);               \
    }

/* A loop that gives the whole strips to `fold`, and the rest to the loop over vectors. */
#define STRIP_LOOP(name, suffix, fold)                                                             \
    LOOP(name##_##suffix) {                                                                        \
        size_t whole = count - count % strip_elements(&name##_math);                               \
        fold(&name##_math, args, from, to, whole);                                                 \
        if (whole < count)                                                                         \
            name##_vectors(args, from + whole, to + whole, count - whole);                         \
    }

#define KERNEL_UNROLLED(name, floating, ...)                                                       \
    KERNEL_BASE(name, __VA_ARGS__)                                                                 \
    STRIP_LOOP(name, strips, fold_strips)                                                          \
    static void name(const reduce_args *args) {                                                    \
        enter_untuned(&name##_math, floating, name##_vectors, name##_strips, args);                \
    }

#define KERNEL_TUNED(name, floating, ...)                                                          \
    KERNEL_BASE(name, __VA_ARGS__)                                                                 \
    STRIP_LOOP(name, two, fold_strips_of_two)                                                      \
    STRIP_LOOP(name, many, fold_strips_of_many)                                                    \
    OUT_OF_LINE void name##_word(const reduce_args *args) {                                        \
        fold_word(&name##_math, args);                                                             \
    }                                                                                              \
    OUT_OF_LINE void name##_brief(const reduce_args *args) {                                       \
        fold_brief(&name##_math, args);                                                            \
    }                                                                                              \
    static void name(const reduce_args *args) {                                                    \
        enter_tuned(                                                                               \
            &name##_math, floating,                                                                \
            (tuned_parts){name##_vectors, name##_two, name##_many, name##_word, name##_brief},     \
            args);                                                                                 \
    }

/* A `floating` kernel needs the default floating-point mode. */
#define KERNEL(name, grade, floating, ...) KERNEL_##grade(name, floating, __VA_ARGS__)

#endif
