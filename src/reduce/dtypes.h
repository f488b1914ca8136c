/* The table of data types. Device code includes this.
 *
 * A row makes the type's name and size, its kernels for each instruction set and for the GPU, and
 * the values with which `allfold bench` checks it. ID names its number, ALLFOLD_<ID>. */
#ifndef ALLFOLD_REDUCE_DTYPES_H
#define ALLFOLD_REDUCE_DTYPES_H

/* ROW(ID, name, C type, the unsigned type of its width). */
#define EACH_INTEGER(ROW)                                                                          \
    ROW(I8, i8, int8_t, u8)                                                                        \
    ROW(U8, u8, uint8_t, u8)                                                                       \
    ROW(I16, i16, int16_t, u16)                                                                    \
    ROW(U16, u16, uint16_t, u16)                                                                   \
    ROW(I32, i32, int32_t, u32)                                                                    \
    ROW(U32, u32, uint32_t, u32)                                                                   \
    ROW(I64, i64, int64_t, u64)                                                                    \
    ROW(U64, u64, uint64_t, u64)

/* ROW(ID, name, bytes, bits of fraction, accumulator, grade of its sums, grade of the rest).
 * A format converts by widen_<name> and narrow_<name> in template/convert.h, and on the GPU by the
 * struct <ID> in arithmetic.cuh. template/entry.h has the grades. */
#define EACH_REAL(ROW)                                                                             \
    ROW(F16, f16, 2, 10, f32, TUNED, UNROLLED)                                                     \
    ROW(BF16, bf16, 2, 7, f32, TUNED, UNROLLED)                                                    \
    ROW(F32, f32, 4, 23, f32, TUNED, UNROLLED)                                                     \
    ROW(F64, f64, 8, 52, f64, TUNED, UNROLLED)                                                     \
    ROW(F8E4M3, f8e4m3, 1, 3, f32, UNROLLED, PLAIN)                                                \
    ROW(F8E5M2, f8e5m2, 1, 2, f32, UNROLLED, PLAIN)

/* ROW(ID, name, ID of the value's type, bytes of the value). An int32_t index follows the value. */
#define EACH_PAIR(ROW)                                                                             \
    ROW(I16_INDEX, i16_index, I16, 2)                                                              \
    ROW(I32_INDEX, i32_index, I32, 4)                                                              \
    ROW(I64_INDEX, i64_index, I64, 8)                                                              \
    ROW(F32_INDEX, f32_index, F32, 4)                                                              \
    ROW(F64_INDEX, f64_index, F64, 8)

/* For macros that take (ID, name, ...). */
#define EACH_DTYPE(ROW) EACH_INTEGER(ROW) EACH_REAL(ROW) ROW(BOOL, bool, 1) EACH_PAIR(ROW)

#define ACCUMULATOR_f32 float
#define ACCUMULATOR_f64 double
#define PAIR_BYTES(value_bytes) ((value_bytes) > 4 ? 16 : 8)

#define DTYPE_PLACE(id, ...) DTYPE_PLACE_OF_##id,
enum { EACH_DTYPE(DTYPE_PLACE) DTYPE_COUNT };

#endif
