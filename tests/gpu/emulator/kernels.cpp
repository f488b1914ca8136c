/* The library's kernels, compiled for the processor, and the one that the tests load as PTX. */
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

#define ROW(name) row<name>(#name)

const emulator::Kernel emulator::kernels[] = {
    ROW(allfold_collective_kernel), ROW(allfold_small_kernel),        ROW(allfold_messages_kernel),
    ROW(allfold_probe_kernel),      {"add", {8, 4, 4}, add_to_words}, {}};
