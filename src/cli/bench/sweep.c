/* Takes one rank of `allfold bench` through every size and algorithm. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "algorithms/registry.h"
#include "base/text.h"
#include "base/util.h"
#include "cli/bench/bench.h"
#include "cli/draft.h"
#include "cli/options.h"

typedef struct sweep {
    const bench_request *request;
    const gpu_paths *paths;
    int rank, size;
    bench *run;
    char *list; /* holds the names that were typed */
    const char *names[MOST_CONTENDERS];
    int name_count;
    bool all;
    bench_result *results;
    int result_count;
} sweep;

static exit_code add_name(sweep *self, const char *name) {
    if (self->name_count == MOST_CONTENDERS)
        return cli_misuse("--algo takes at most %d algorithms", MOST_CONTENDERS);
    self->names[self->name_count++] = name;
    return EXIT_OK;
}

/* Users' algorithms are known once the communicator has loaded the plug-ins. */
static exit_code read_names(sweep *self) {
    const char *typed = self->request->algorithms;
    if (!typed)
        return add_name(self, NULL);
    self->all = options_same_name(typed, "all");
    if (self->all) {
        for (int id = 0; allfold_private_algorithm_get(id); id++)
            if (id != ALGORITHM_MESH)
                CLI_TRY(add_name(self, allfold_private_algorithm_get(id)->name));
        return EXIT_OK;
    }
    char *rest = self->list = strdup(typed);
    if (!rest)
        return cli_fail("out of memory");
    while (rest) {
        const char *name = text_trim(strsep(&rest, ","));
        if (*name)
            CLI_TRY(add_name(self, name));
    }
    return self->name_count > 0 ? EXIT_OK : cli_misuse("--algo names no algorithm");
}

static exit_code measure_size(sweep *self, size_t count) {
    const char *names[MOST_CONTENDERS];
    int contenders = 0;
    for (int i = 0; i < self->name_count; i++)
        if (!self->all || i == ALGORITHM_AUTO || measure_serves(self->run, count, self->names[i]))
            names[contenders++] = self->names[i];
    bench_result *results = self->results + self->result_count;
    CLI_TRY(measure_contest(self->run, count, names, contenders, results));
    if (self->rank == 0 && !self->request->json) {
        if (self->result_count == 0)
            report_heading(self->request, self->size, self->paths);
        for (int i = 0; i < contenders; i++)
            report_row(self->request, self->size, &results[i]);
        fflush(stdout);
    }
    self->result_count += contenders;
    return EXIT_OK;
}

static void print_json(const sweep *self) {
    json out = {0};
    report_open_json(&out, self->request, self->size, self->paths);
    for (int i = 0; i < self->result_count; i++) {
        json_open(&out, NULL, '{');
        report_add_result(&out, self->request, self->size, &self->results[i]);
        json_close(&out, '}');
    }
    report_close_json(&out);
}

static exit_code conclude(const sweep *self) {
    bool right = true;
    for (int i = 0; i < self->result_count; i++)
        right &= self->results[i].wrong == 0;
    if (self->rank == 0 && self->request->json)
        print_json(self);
    else if (self->rank == 0 && !(self->request->collective->traits & NO_DATA))
        report_verdict(right);
    if (right && self->rank == 0 && self->request->plot)
        return report_plot(self->request, self->size, self->results, self->result_count);
    return right ? EXIT_OK : EXIT_FAILED;
}

static exit_code measure_sizes(sweep *self, allfold_comm *comm) {
    const bench_request *request = self->request;
    size_t counts[MOST_SIZES] = {0}, most = 0;
    if (request->collective->id == BENCH_PINGPONG && self->size < 2)
        return cli_misuse("a pingpong needs two ranks; start them with -n 2");
    for (int i = 0; i < request->size_count; i++) {
        counts[i] = bench_count(request, self->size, request->sizes[i]);
        most = MAX(most, counts[i]);
    }
    CLI_TRY(read_names(self));
    if (request->plot) /* rank 0 may be on another host than the command that started it */
        CLI_TRY(measure_share_code(comm, self->rank == 0 ? draft_check(request->plot) : EXIT_OK));
    self->results = calloc((size_t)MOST_SIZES * MOST_CONTENDERS, sizeof *self->results);
    if (!self->results)
        return cli_fail("out of memory");
    CLI_TRY(measure_open(comm, request, most, &self->run));
    /* Sizes below one element for each block all make the same call. */
    for (int i = 0; i < request->size_count; i++)
        if (i == 0 || counts[i] != 1 || counts[i - 1] != 1 ||
            !(request->collective->traits & HAS_BLOCKS))
            CLI_TRY(measure_size(self, counts[i]));
    return conclude(self);
}

exit_code sweep_sizes(allfold_comm *comm, const bench_request *request, const gpu_paths *paths) {
    sweep self = {request, paths, .rank = allfold_comm_rank(comm), .size = allfold_comm_size(comm)};
    exit_code code = measure_sizes(&self, comm);
    measure_close(self.run);
    free(self.results);
    free(self.list);
    return code;
}
