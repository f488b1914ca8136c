/* Loads and stores of under 16 bytes, for instruction sets without byte masks. */
#ifndef ALLFOLD_REDUCE_TEMPLATE_PART_H
#define ALLFOLD_REDUCE_TEMPLATE_PART_H

#include "reduce/template/vector.h"

typedef uint64_t word_pair __attribute__((vector_size(16)));

/* Assembled in registers: a wide load from a buffer that narrow stores filled would stall. */
INLINE uint64_t load_under_8(const char *from, size_t bytes) {
    if (bytes >= 4)
        return load_word(from, 4) | load_word(from + bytes - 4, 4) << 8 * (bytes - 4);
    if (bytes >= 2)
        return load_word(from, 2) | load_word(from + bytes - 2, 2) << 8 * (bytes - 2);
    return bytes ? load_word(from, 1) : 0;
}

INLINE void store_under_8(char *to, uint64_t word, size_t bytes) {
    if (bytes >= 4) {
        store_word(to, word, 4);
        store_word(to + bytes - 4, word >> 8 * (bytes - 4), 4);
    } else if (bytes >= 2) {
        store_word(to, word, 2);
        store_word(to + bytes - 2, word >> 8 * (bytes - 2), 2);
    } else if (bytes) {
        store_word(to, word, 1);
    }
}

OUT_OF_LINE word_pair load_under_16(const char *from, size_t bytes) {
    if (bytes < 8)
        return (word_pair){load_under_8(from, bytes), 0};
    return (word_pair){load_word(from, 8), load_under_8(from + 8, bytes - 8)};
}

OUT_OF_LINE void store_under_16(char *to, word_pair words, size_t bytes) {
    if (bytes < 8) {
        store_under_8(to, words[0], bytes);
        return;
    }
    store_word(to, words[0], 8);
    store_under_8(to + 8, words[1], bytes - 8);
}

#if VECTOR_BYTES == 16

INLINE vec load_half(const char *from) {
    return (vec)(vec_u64){load_word(from, 8)};
}

INLINE vec load_quarter(const char *from) {
    return (vec){(uint32_t)load_word(from, 4)};
}

INLINE vec load_part(const char *from, size_t bytes) {
    return (vec)load_under_16(from, bytes);
}

INLINE void store_part(char *to, vec value, size_t bytes) {
    store_under_16(to, (word_pair)value, bytes);
}

#endif

#endif
