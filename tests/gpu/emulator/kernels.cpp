/* The library's kernels, compiled for the processor, and those that are loaded as PTX. */
#include "ptx.h"

#include "exec/gpu/device/kernels.cu"

template <class T> static T parameter_of(void (*)(T));

template <auto kernel> static constexpr emulator::Kernel row(const char *name) noexcept {
    using Parameter = decltype(parameter_of(kernel));
    static_assert(sizeof(Parameter) <= 4096, "drivers for CUDA 12.0 take no more");
    return {name, {sizeof(Parameter)}, [](const void *parameter) {
                Ordering fresh = {};
                ordering = &fresh;
                kernel(*static_cast<const Parameter *>(parameter));
                ordering = nullptr;
            }};
}

static void add_to_words(const void *parameters) {
    struct Parameters {
        uint32_t *words, count, by;
    };
    const auto [words, count, by] = *static_cast<const Parameters *>(parameters);
    for (uint32_t i = 0; i < count; i++) {
        emulator::touch(words + i, sizeof *words, true);
        words[i] += by;
    }
}

struct Multiplication {
    void *to;
    const void *from;
    uint64_t count;
    const void *scalar;
    uint64_t bits;
    uint32_t dtype, bytes;
};

template <class Kind> static void multiply_as(const Multiplication &given) {
    using Stored = typename Kind::Stored;
    auto *to = static_cast<Stored *>(given.to);
    const auto *from = static_cast<const Stored *>(given.from);
    const Stored scalar =
        given.scalar ? *static_cast<const Stored *>(given.scalar) : Stored(given.bits);
    for (uint64_t i = 0; i < given.count; i++) {
        emulator::touch(from + i, sizeof *from, false);
        emulator::touch(to + i, sizeof *to, true);
        to[i] =
            Kind::narrow(Kind::widen(from[i], ALLFOLD_PROD) * Kind::widen(scalar, ALLFOLD_PROD));
    }
}

/* The NCCL layer's. */
static void multiply(const void *parameters) {
    static constexpr void (*by_type[])(const Multiplication &) = {
        multiply_as<F16>, multiply_as<BF16>,   multiply_as<F32>,
        multiply_as<F64>, multiply_as<F8E4M3>, multiply_as<F8E5M2>};
    const auto &given = *static_cast<const Multiplication *>(parameters);
    if (blockIdx.x > 0 || threadIdx.x > 0)
        return;
    if (given.dtype >= ALLFOLD_F16)
        by_type[given.dtype - ALLFOLD_F16](given);
    else if (given.bytes == 1)
        multiply_as<Integer<uint8_t, uint32_t>>(given);
    else if (given.bytes == 4)
        multiply_as<Integer<uint32_t, uint32_t>>(given);
    else
        multiply_as<Integer<uint64_t, uint64_t>>(given);
}

#define ROW(name) row<name>(#name)

const emulator::Kernel emulator::kernels[] = {
    ROW(allfold_collective_kernel),
    ROW(allfold_small_kernel),
    ROW(allfold_messages_kernel),
    ROW(allfold_probe_kernel),
    {"add", {8, 4, 4}, add_to_words},
    {"allfold_nccl_multiply", {sizeof(Multiplication)}, multiply},
    {}};
