/* Prints the table, a row at a time. */
#include <stdio.h>

#include "rows.h"

void report_heading(size_t large) {
    printf("# N ranks on one GPU, f32 sums, registered buffers unless \"unreg\"; the larger buffer"
           " has S = %zu KiB.\n"
           "# Bytes that must move, each input read once and each output written once:\n"
           "#   2NS in allreduce, alltoall and sendrecv; (N+1)S in allgather, reduce_scatter and"
           " broadcast.\n"
           "# The limit, in GB/s, is the device's copy rate, counting reads and writes. In"
           " host_staged NS\n"
           "#   cross PCIe each way, and the limit is its rate each way with both ways busy.\n"
           "# Medians; the spread is that of the middle batches.\n"
           "%-42s %13s %6s %5s %6s %6s\n",
           large / KIB, "row", "value", "spread", "limit", "share", "target");
}

bool report_row(const row *self, const finding *found) {
    const rates *limits = &found->limits;
    bool is_memory = self->style >= MEMORY_HELD, is_met = found->value <= self->target;
    printf("%-42s %9.1f %-3s", self->name, found->value, is_memory ? "MiB" : "us");
    if (is_memory)
        printf(" %6s", "");
    else
        printf(" %5.0f%%", 100 * found->spread);
    if (self->limit != NO_LIMIT) {
        double rate = self->limit == COPY_RATE ? limits->copy : limits->both;
        double share = row_traffic(self) / (found->value * 1e-6) / rate;
        is_met = share >= self->target;
        printf(" %5.0f %5.1f%%", rate / 1e9, 100 * share);
        if (self->target > 0)
            printf(" %5.0f%%", 100 * self->target);
    } else if (self->target > 0) {
        printf(" %19.0f", self->target);
    }
    printf("%s\n", self->target == 0 ? "" : is_met ? " ok" : " MISSED");
    if (self->limit == PCIE_RATE)
        printf("#   over %s; PCIe alone moves %.1f GB/s to the device and %.1f to the host\n",
               found->transport, limits->to_device / 1e9, limits->to_host / 1e9);
    return is_met || self->target == 0;
}

void report_trouble(const row *self, const char *trouble) {
    printf("%-42s %s\n", self->name, trouble);
}
