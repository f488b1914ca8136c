/* Takes one rank of `allfold bench all` through every collective, on each kind of buffer. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/bench/bench.h"

enum { MOST_VARIANTS = 4 };

typedef struct tour {
    allfold_comm *comm;
    int size;
    bool reports;
    bench_request variants[MOST_VARIANTS]; /* of the collective at hand */
    int variant_count;
    bench_result results[MOST_VARIANTS][MOST_SIZES];
    json out;
    bool is_wrong;
} tour;

static void list_variants(tour *self, const bench_request *request) {
    self->variant_count = request->tries_all_buffers ? MOST_VARIANTS : 1;
    for (int i = 0; i < self->variant_count; i++)
        self->variants[i] = *request;
    if (!request->tries_all_buffers)
        return;
    self->variants[1].buffers = BUFFERS_REGISTERED;
    self->variants[2].buffers = BUFFERS_UNREGISTERED;
    self->variants[3].graph = true;
}

static void print_heading(const tour *self, const gpu_paths *paths) {
    report_title(self->variants, self->size);
    printf(", %s; microseconds a call\n", allfold_dtype_name(self->variants->dtype));
    paths_print(paths);
    printf("#%-15s %12s", "collective", "size (B)");
    for (const bench_request *each = self->variants; each < self->variants + self->variant_count;
         each++)
        printf(" %12s", self->variant_count == 1 ? "time"
                        : each->graph            ? "graph"
                                                 : buffers_kind_name((int)each->buffers));
    printf(" %7s\n", "#wrong");
}

static void print_row(const tour *self, int size) {
    uint64_t wrong = 0;
    printf("%-16s %12zu", bench_collective_name(self->variants->collective->id),
           self->results[0][size].bytes);
    for (int i = 0; i < self->variant_count; i++) {
        printf(" %12.2f", self->results[i][size].seconds * 1e6);
        wrong += self->results[i][size].wrong;
    }
    printf(" %7" PRIu64 "\n", wrong);
    fflush(stdout);
}

static void report_collective(tour *self) {
    for (int size = 0; size < self->variants->size_count; size++) {
        if (!self->variants->json)
            print_row(self, size);
        for (int i = 0; self->variants->json && i < self->variant_count; i++) {
            json_open(&self->out, NULL, '{');
            report_add_call(&self->out, &self->variants[i]);
            report_add_result(&self->out, &self->variants[i], self->size, &self->results[i][size]);
            json_close(&self->out, '}');
        }
    }
}

static exit_code measure_variant(tour *self, const bench_request *each, bench_result *results) {
    const char *by_choice = NULL;
    bench *run = NULL;
    size_t most = 0;
    for (int i = 0; i < each->size_count; i++)
        most = MAX(most, bench_count(each, self->size, each->sizes[i]));
    exit_code code = measure_open(self->comm, each, most, &run);
    for (int i = 0; i < each->size_count && code == EXIT_OK; i++) {
        code = measure_contest(run, bench_count(each, self->size, each->sizes[i]), &by_choice, 1,
                               &results[i]);
        self->is_wrong |= results[i].wrong > 0;
    }
    if (code != EXIT_OK && self->reports)
        cli_say("that was in %s%s%s%s", bench_collective_name(each->collective->id),
                each->memory == BENCH_CUDA ? ", with --buffers " : "",
                each->memory == BENCH_CUDA ? buffers_kind_name((int)each->buffers) : "",
                each->graph ? " --graph" : "");
    measure_close(run);
    return code;
}

static exit_code visit(tour *self, bench_request each, const bench_collective *collective) {
    each.collective = collective;
    each.in_place &= !(collective->traits & MESSAGES);
    if (collective->traits & NO_DATA) {
        each.size_count = 1;
        each.sizes[0] = 0;
    }
    list_variants(self, &each);
    for (int i = 0; i < self->variant_count; i++)
        CLI_TRY(measure_variant(self, &self->variants[i], self->results[i]));
    if (self->reports)
        report_collective(self);
    return EXIT_OK;
}

static exit_code visit_all(tour *self, const bench_request *request, const gpu_paths *paths) {
    exit_code code = EXIT_OK;
    list_variants(self, request);
    if (self->reports && request->json)
        report_open_json(&self->out, request, self->size, paths);
    else if (self->reports)
        print_heading(self, paths);
    for (int id = 0; id < BENCH_COLLECTIVES && code == EXIT_OK; id++)
        if (id != BENCH_PINGPONG || self->size > 1)
            code = visit(self, *request, &bench_collectives[id]);
    if (self->reports && request->json)
        report_close_json(&self->out);
    else if (self->reports && code == EXIT_OK)
        report_verdict(!self->is_wrong);
    return code == EXIT_OK && self->is_wrong ? EXIT_FAILED : code;
}

exit_code tour_collectives(allfold_comm *comm, const bench_request *request,
                           const gpu_paths *paths) {
    tour *self = calloc(1, sizeof *self);
    if (!self)
        return cli_fail("out of memory");
    self->comm = comm;
    self->size = allfold_comm_size(comm);
    self->reports = allfold_comm_rank(comm) == 0;
    exit_code code = visit_all(self, request, paths);
    free(self);
    return code;
}
