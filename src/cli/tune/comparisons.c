/* One rank's part of allfold tune: every candidate against the library's choice, at every size. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/draft.h"
#include "cli/tune/tune.h"
#include "comm/query.h"
#include "select/candidates.h"

typedef struct tuner {
    const tune_request *request;
    allfold_comm *comm;
    const selector *choices;
    bool reports;
    comparison *comparisons;
    int count;
} tuner;

static bool enter(bench *run, size_t count, const char *name, comparison *made) {
    bool enters = made->count < MOST_CONTENDERS - 1 && measure_serves(run, count, name);
    if (enters)
        snprintf(made->forced[made->count++].name, sizeof made->forced->name, "%s", name);
    return enters;
}

/* No rule may send data over a link that is stated to be missing, if there is a way round. */
static exit_code enter_all(const tuner *self, bench *run, size_t count, comparison *made) {
    candidate all[MOST_CANDIDATES];
    call_shape call = {.collective = made->collective,
                       .dtype = self->request->bench.dtype,
                       .bytes = made->own_bytes,
                       .ordered = self->choices->reproducible};
    int found = allfold_private_candidates(self->choices->fabric, &call, all);
    bool avoidable = false;
    for (int i = 0; i < found; i++)
        avoidable |= all[i].grade != LINKS_MISSING;
    for (int i = 0; i < found; i++)
        if (!avoidable || all[i].grade != LINKS_MISSING)
            enter(run, count, all[i].name, made);
    const fabric *joined = self->choices->fabric;
    made->asks_service = joined->service.is_named && joined->group_counts[ALLFOLD_LEVEL_HOST] > 1 &&
                         enter(run, count, SERVICE_NAME, made);
    for (int id = 0; allfold_private_algorithm_get(id); id++)
        if (!allfold_private_algorithm_get(id)->is_modelled)
            enter(run, count, allfold_private_algorithm_get(id)->name, made);
    return found > 0 && made->count > 0 ? EXIT_OK : cli_fail("out of memory");
}

static exit_code take_result(const comparison *of, const bench_result *result, runner *made) {
    snprintf(made->name, sizeof made->name, "%s", result->choice.algorithm);
    made->seconds = result->seconds;
    made->expected = result->choice.seconds;
    if (result->wrong == 0)
        return EXIT_OK;
    return cli_fail("%s by %s gave wrong results at %zu bytes, so no rules are saved",
                    allfold_collective_name(of->collective), made->name, result->bytes);
}

static exit_code run_comparison(const tuner *self, bench *run, size_t count, comparison *made) {
    static bench_result results[MOST_CONTENDERS];
    const char *names[MOST_CONTENDERS] = {"auto"};
    CLI_TRY(enter_all(self, run, count, made));
    for (int i = 0; i < made->count; i++)
        names[i + 1] = made->forced[i].name;
    CLI_TRY(measure_contest(run, count, names, made->count + 1, results));
    made->bytes = results->bytes;
    CLI_TRY(take_result(made, results, &made->usual));
    for (int i = 0; i < made->count; i++) {
        CLI_TRY(take_result(made, &results[i + 1], &made->forced[i]));
        made->best = made->forced[i].seconds < made->forced[made->best].seconds ? i : made->best;
    }
    return EXIT_OK;
}

static exit_code run_sizes(tuner *self, const bench_request *each, bench *run) {
    size_t before = SIZE_MAX;
    for (int i = 0; i < each->size_count; i++) {
        size_t count = bench_count(each, self->choices->size, each->sizes[i]);
        if (count == before)
            continue;
        before = count;
        comparison *made = &self->comparisons[self->count++];
        made->collective = (allfold_collective)each->collective->id;
        made->own_bytes = count * allfold_dtype_size(each->dtype);
        CLI_TRY(run_comparison(self, run, count, made));
        if (self->reports && !each->json)
            tell_row(made);
    }
    return EXIT_OK;
}

static exit_code run_collective(tuner *self, allfold_collective collective) {
    bench_request each = self->request->bench;
    each.collective = &bench_collectives[collective];
    /* Back to back, a long chain would win by overlapping calls, though each takes longest. */
    each.apart = collective_is_one_way(&collective_rows[collective]);
    if (collective == ALLFOLD_BARRIER) {
        each.size_count = 1;
        each.sizes[0] = 0;
    }
    bench *run = NULL;
    size_t most = bench_count(&each, self->choices->size, each.sizes[each.size_count - 1]);
    exit_code code = measure_open(self->comm, &each, most, &run);
    if (code == EXIT_OK)
        code = run_sizes(self, &each, run);
    measure_close(run);
    return code;
}

static exit_code run_all(tuner *self) {
    const tune_request *request = self->request;
    if (!self->comparisons)
        return cli_fail("out of memory");
    if (self->reports)
        CLI_TRY(draft_check(request->path));
    if (self->reports && !request->bench.json)
        tell_heading();
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
        if (request->collectives & COLLECTIVE_BIT(collective))
            CLI_TRY(run_collective(self, (allfold_collective)collective));
    if (!self->reports)
        return EXIT_OK;
    CLI_TRY(save_rules(request, self->choices->fabric, self->comparisons, self->count));
    if (request->bench.json)
        tell_json(request, self->choices->size, self->comparisons, self->count);
    else
        tell_end(request, self->comparisons, self->count);
    return EXIT_OK;
}

/* Old rules must not stand in for the library's choice, nor a broken file bar its replacement.
 * Settings have names in any letter case. */
static void forget_tuning_file(void) {
    static const char name[] = "ALLFOLD_TUNING_FILE=";
    for (char **entry = environ; *entry; entry++)
        if (strncasecmp(*entry, name, strlen(name)) == 0)
            *entry = (char *)name;
}

exit_code comparisons_run(const tune_request *request) {
    tuner self = {.request = request};
    forget_tuning_file();
    if (measure_status(allfold_comm_create(NULL, &self.comm)) != EXIT_OK)
        return EXIT_FAILED;
    self.choices = allfold_private_comm_selector(self.comm);
    self.reports = allfold_comm_rank(self.comm) == 0;
    self.comparisons = calloc(MOST_TUNED_RULES, sizeof *self.comparisons);
    exit_code code = run_all(&self);
    free(self.comparisons);
    allfold_comm_destroy(self.comm);
    return code;
}
