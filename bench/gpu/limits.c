/* Measures what the hardware can move, with the driver's own copies. */
#include "crew.h"

enum { DEVICE_COPIES = 24, PCIE_COPIES = 12 };

typedef struct copy {
    void *to, *from;
    cuda_stream stream;
} copy;

/* Bytes a second of each of the copies, which run side by side. */
static double rate_of(const copy *copies, int count, size_t bytes, int times) {
    int64_t start = 0;
    for (int pass = 0; pass < 2; pass++) { /* the first takes the GPU from other processes */
        start = clock_now();
        for (int i = 0; i < (pass == 0 ? 1 : times) * count; i++) {
            const copy *one = &copies[i % count];
            CHECK_CUDA(
                cuda.stream_copy((uintptr_t)one->to, (uintptr_t)one->from, bytes, one->stream));
        }
        for (int i = 0; i < count; i++)
            CHECK_CUDA(cuda.stream_synchronize(copies[i].stream));
    }
    return (double)bytes * times / clock_seconds(clock_now() - start);
}

rates limits_measure(const crew *self, limit kind) {
    const member *one = &self->members[self->first];
    size_t half = self->window_bytes / 2;
    const copy within = {one->outputs[0], one->inputs[0], one->stream};
    const copy across[] = {{one->outputs[0], self->window, one->stream},
                           {self->window + half, one->inputs[0], self->second_stream}};
    if (kind == COPY_RATE)
        return (rates){.copy = 2 * rate_of(&within, 1, self->large, DEVICE_COPIES)};
    return (rates){.to_device = rate_of(&across[0], 1, half, PCIE_COPIES),
                   .to_host = rate_of(&across[1], 1, half, PCIE_COPIES),
                   .both = rate_of(across, 2, half, PCIE_COPIES)};
}
