/* The kernel of pre-multiplied sums, as PTX so that building it needs no CUDA toolkit. */
#include "multiplier.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct parameters {
    void *to;
    const void *from;
    uint64_t count;
    coefficient factor;
    uint32_t dtype, bytes; /* of an element */
} parameters;

_Static_assert(sizeof(parameters) == 48, "as the kernel reads them");
_Static_assert(ALLFOLD_F16 == 8 && ALLFOLD_BF16 == 9 && ALLFOLD_F32 == 10 && ALLFOLD_F64 == 11 &&
                   ALLFOLD_F8E4M3 == 12 && ALLFOLD_F8E5M2 == 13,
               "as the kernel numbers them");

/* clang-format off */
/* Elements travel in the low bits of 64: x is the input, s the scalar and y their product. Every
 * type starts from the product of integers, and a floating-point one replaces that. */
#define LOAD(to, at)                                                                               \
    "@w1 ld.u8 " to ", [" at "];\n"                                                                \
    "@w2 ld.u16 " to ", [" at "];\n"                                                               \
    "@w4 ld.u32 " to ", [" at "];\n"                                                               \
    "@w8 ld.u64 " to ", [" at "];\n"

#define FOR_TYPE(number, steps)                                                                    \
    "setp.ne.u32 p, dtype, " #number ";\n"                                                         \
    "@p bra NOT_" #number ";\n"                                                                    \
    steps                                                                                          \
    "NOT_" #number ":\n"

#define FP8(number, name) FOR_TYPE(number,                                                         \
    "cvt.u16.u64 h, x; cvt.rn.f16x2." name "x2 r, h; mov.b32 {h, g}, r; cvt.f32.f16 a, h;\n"       \
    "cvt.u16.u64 h, s; cvt.rn.f16x2." name "x2 r, h; mov.b32 {h, g}, r; cvt.f32.f16 b, h;\n"       \
    "mul.rn.f32 a, a, b; cvt.rn.satfinite." name "x2.f32 h, a, a; cvt.u64.u16 y, h;\n")

#define KERNEL(head, more_types)                                                                   \
    head                                                                                           \
    ".address_size 64\n"                                                                           \
    ".visible .entry allfold_nccl_multiply(.param .align 8 .b8 given[48]) {\n"                     \
    ".reg .pred p, w1, w2, w4, w8;\n"                                                              \
    ".reg .b16 h, g;\n"                                                                            \
    ".reg .b32 dtype, bytes, r, t, a, b;\n"                                                        \
    ".reg .b64 to, from, count, at, index, stride, width, x, s, y;\n"                              \
    "ld.param.u64 to, [given];\n"                                                                  \
    "ld.param.u64 from, [given+8];\n"                                                              \
    "ld.param.u64 count, [given+16];\n"                                                            \
    "ld.param.u64 at, [given+24];\n"                                                               \
    "ld.param.u64 s, [given+32];\n"                                                                \
    "ld.param.u32 dtype, [given+40];\n"                                                            \
    "ld.param.u32 bytes, [given+44];\n"                                                            \
    "cvt.u64.u32 width, bytes;\n"                                                                  \
    "setp.eq.u32 w1, bytes, 1; setp.eq.u32 w2, bytes, 2;\n"                                        \
    "setp.eq.u32 w4, bytes, 4; setp.eq.u32 w8, bytes, 8;\n"                                        \
    "setp.eq.u64 p, at, 0;\n"                                                                      \
    "@p bra BEGIN;\n"                                                                              \
    LOAD("s", "at")                                                                                \
    "BEGIN:\n"                                                                                     \
    "mov.u32 r, %ntid.x; mov.u32 t, %nctaid.x; mul.wide.u32 stride, r, t;\n"                       \
    "mov.u32 t, %ctaid.x; mov.u32 a, %tid.x; mad.lo.u32 t, t, r, a; cvt.u64.u32 index, t;\n"       \
    "mov.b64 x, 0;\n"                                                                              \
    "NEXT:\n"                                                                                      \
    "setp.ge.u64 p, index, count;\n"                                                               \
    "@p ret;\n"                                                                                    \
    "mad.lo.u64 at, index, width, from;\n"                                                         \
    LOAD("x", "at")                                                                                \
    "mul.lo.u64 y, x, s;\n"                                                                        \
    FOR_TYPE(8,                                                                                    \
        "cvt.u16.u64 h, x; cvt.f32.f16 a, h; cvt.u16.u64 h, s; cvt.f32.f16 b, h;\n"                \
        "mul.rn.f32 a, a, b; cvt.rn.f16.f32 h, a; cvt.u64.u16 y, h;\n")                            \
    FOR_TYPE(9,                                                                                    \
        "cvt.u32.u64 a, x; shl.b32 a, a, 16; cvt.u32.u64 b, s; shl.b32 b, b, 16;\n"                \
        "mul.rn.f32 a, a, b; testp.notanumber.f32 p, a;\n"                                         \
        "bfe.u32 t, a, 16, 1; add.u32 r, a, t; add.u32 r, r, 0x7fff; shr.u32 r, r, 16;\n"          \
        "selp.b32 r, 0x7fc0, r, p; cvt.u64.u32 y, r;\n")                                           \
    FOR_TYPE(10, "cvt.u32.u64 a, x; cvt.u32.u64 b, s; mul.rn.f32 a, a, b; cvt.u64.u32 y, a;\n")    \
    FOR_TYPE(11, "mul.rn.f64 y, x, s;\n")                                                          \
    more_types                                                                                     \
    "mad.lo.u64 at, index, width, to;\n"                                                           \
    "@w1 st.u8 [at], y;\n"                                                                         \
    "@w2 st.u16 [at], y;\n"                                                                        \
    "@w4 st.u32 [at], y;\n"                                                                        \
    "@w8 st.u64 [at], y;\n"                                                                        \
    "add.u64 index, index, stride;\n"                                                              \
    "bra NEXT;\n"                                                                                  \
    "}\n"

static const char with_fp8[] = KERNEL(".version 7.8\n.target sm_90\n", FP8(12, "e4m3") FP8(13, "e5m2"));
static const char without_fp8[] = KERNEL(".version 6.0\n.target sm_60\n", "");
/* clang-format on */

enum { THREADS = 256, MOST_BLOCKS = 4096 };

struct multiplier {
    uint64_t context_id;
    void *function;
    int refusal; /* the driver's */
    bool has_fp8;
    multiplier *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static multiplier *loaded;

static multiplier *load(uint64_t context_id) {
    for (multiplier *each = loaded; each; each = each->next)
        if (each->context_id == context_id)
            return each;
    void *module = NULL;
    multiplier *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (multiplier){.context_id = context_id, .next = loaded};
    self->has_fp8 = cuda.module_load(&module, with_fp8) == 0;
    if (!self->has_fp8)
        self->refusal = cuda.module_load(&module, without_fp8);
    if (!self->refusal)
        self->refusal = cuda.module_function(&self->function, module, "allfold_nccl_multiply");
    return loaded = self;
}

ncclResult_t multiplier_load(cuda_context context, const multiplier **found) {
    uint64_t id = 0;
    int mode = 0;
    TRY(cuda_check(cuda.context_id(context, &id), "identify the CUDA context"));
    TRY(cuda_enter(context, &mode));
    pthread_mutex_lock(&lock);
    *found = load(id);
    pthread_mutex_unlock(&lock);
    cuda_leave(mode);
    return *found ? ncclSuccess : FAIL_NO_MEMORY();
}

ncclResult_t multiplier_check(const multiplier *self, allfold_dtype dtype) {
    TRY(cuda_check(self->refusal, "load the kernel of pre-multiplied sums"));
    if (dtype >= ALLFOLD_F8E4M3 && !self->has_fp8)
        return FAIL(ncclInvalidArgument,
                    "a pre-multiplied sum of fp8 needs compute capability 9.0");
    return ncclSuccess;
}

ncclResult_t multiplier_run(const multiplier *self, void *to, const void *from, size_t count,
                            allfold_dtype dtype, coefficient factor, cudaStream_t stream) {
    parameters given = {to, from, count, factor, dtype, (uint32_t)allfold.dtype_size(dtype)};
    size_t blocks = count / THREADS + 1;
    return cuda_check(cuda.launch(self->function, blocks < MOST_BLOCKS ? blocks : MOST_BLOCKS, 1, 1,
                                  THREADS, 1, 1, 0, stream, (void *[]){&given}, NULL),
                      "multiply the input of a sum");
}
