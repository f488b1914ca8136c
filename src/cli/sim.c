/* allfold sim: reads what to predict and for which cluster, and runs the simulator. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/launch/launch.h"
#include "cli/options.h"
#include "cli/sim/sim.h"
#include "exec/needs.h"
#include "select/plugins.h"

enum {
    OPTION_RANKS,
    OPTION_CLUSTER,
    OPTION_MACHINE,
    OPTION_SIZES,
    OPTION_DTYPE,
    OPTION_MEMORY,
    OPTION_ROOT,
    OPTION_ALGO,
    OPTION_REPRODUCIBLE,
    OPTION_CALIBRATE,
    OPTION_MEASURE,
    OPTION_JSON,
    OPTION_AS_RANK,
    OPTIONS
};

#define PROGRESS_GAP (5 * SECOND)
#define USUAL_SIZES "8,1K,64K,1M,16M,128M"

static exit_code read_calls(bench_request *calls, const arguments *given) {
    const char *const *values = given->values;
    *calls = (bench_request)BENCH_REQUEST_INIT;
    if (given->words[0] && given->words[1])
        return cli_misuse("it takes one collective, but also got \"%s\"; write a cluster or a list "
                          "as one word",
                          given->words[1]);
    CLI_TRY(bench_read_collective(given->words[0], calls));
    CLI_TRY(bench_read_dtype(values[OPTION_DTYPE], calls));
    CLI_TRY(bench_read_memory(values[OPTION_MEMORY], calls));
    if (calls->collective->traits & MESSAGES || calls->memory == BENCH_CUDA)
        return cli_misuse("it simulates only collectives, and only on host memory");
    if (values[OPTION_ROOT] && !(calls->collective->traits & ROOTED))
        return cli_misuse("%s has no root", bench_collective_name(calls->collective->id));
    if (!(calls->collective->traits & NO_DATA))
        return bench_read_sizes(values[OPTION_SIZES] ? values[OPTION_SIZES] : USUAL_SIZES, calls);
    calls->size_count = 1;
    return values[OPTION_SIZES] ? cli_misuse("a barrier moves no data, so --sizes does not apply")
                                : EXIT_OK;
}

/* ---- The cluster ---- */

/* The fabric keeps only whether ranks outnumber cores. The description is known to be valid. */
static int find_cores(const char *cluster) {
    const char *last = NULL;
    for (const char *at = cluster; (at = strcasestr(at, "cores")); at++)
        last = at;
    return last ? (int)strtol(last + strcspn(last, "0123456789"), NULL, 10) : 0;
}

/* What was typed holds over what was measured. */
static exit_code describe(study *self, const arguments *given, const char *measured) {
    const char *typed = given->values[OPTION_CLUSTER];
    host here = typed ? (host){0} : host_find();
    int64_t ranks = here.cores;
    CLI_TRY(options_integer("-n", given->values[OPTION_RANKS], 1, SIM_MOST_RANKS, &ranks));
    text more = {0};
    if (!typed)
        text_add(&more, "sockets=%d cores=%d", MIN(here.sockets, (int)ranks), here.cores);
    if (ranks > 0)
        text_add(&more, " ranks=%d", (int)ranks);
    free(self->cluster);
    if (self->fabric)
        allfold_private_fabric_destroy(self->fabric);
    self->fabric = NULL;
    if (asprintf(&self->cluster, "%s%s%s", measured, typed ? typed : "", more.chars) < 0) {
        self->cluster = NULL;
        return cli_fail("out of memory");
    }
    if (allfold_private_fabric_describe(self->cluster, &self->fabric) != ALLFOLD_OK)
        return cli_misuse("%s", allfold_last_error());
    if (self->fabric->size > SIM_MOST_RANKS)
        return cli_misuse("at most %d ranks can be simulated", SIM_MOST_RANKS);
    self->fabric->service.keeps_order = given->values[OPTION_REPRODUCIBLE] != NULL;
    self->machine.cores = find_cores(self->cluster);
    const char *machine = given->values[OPTION_MACHINE];
    if (machine && allfold_private_machine_parse(machine, &self->machine) != ALLFOLD_OK)
        return cli_misuse("%s", allfold_last_error());
    return EXIT_OK;
}

static exit_code calibrate(study *self, const arguments *given) {
    text links = {0};
    int hosts = self->fabric->group_counts[ALLFOLD_LEVEL_HOST];
    CLI_TRY(host_calibrate(self, (self->fabric->size + hosts - 1) / hosts, &self->machine, &links));
    CLI_TRY(describe(self, given, links.chars));
    self->scenario.fabric = self->fabric;
    return EXIT_OK;
}

/* ---- The algorithms ---- */

static exit_code enter(study *self, const char *name) {
    if (self->entrant_count == MOST_LISTED)
        return cli_misuse("--algo takes at most %d names", MOST_LISTED);
    entrant *added = &self->entrants[self->entrant_count];
    if (allfold_private_recipe_find(name, &added->recipe, &added->name) != ALLFOLD_OK)
        return cli_misuse("%s", allfold_last_error());
    bool known = false;
    for (const entrant *other = self->entrants; other < added; other++)
        known |= strcmp(other->name.chars, added->name.chars) == 0;
    self->entrant_count += !known;
    return EXIT_OK;
}

static exit_code enter_all(study *self, const char *list) {
    if (!list || options_same_name(list, "all")) {
        candidate all[MOST_LISTED];
        for (int i = 0, count = allfold_private_scenario_list(&self->scenario, all); i < count; i++)
            CLI_TRY(enter(self, all[i].name));
        return EXIT_OK;
    }
    for (const char *item = list; *item; item += *item == ',') {
        text name = {0};
        text_add(&name, "%.*s", (int)strcspn(item, ","), item);
        if (*text_trim(name.chars))
            CLI_TRY(enter(self, name.chars));
        item += strcspn(item, ",");
    }
    return self->entrant_count > 0 ? EXIT_OK : cli_misuse("--algo names no algorithm");
}

static exit_code read_study(study *self, const arguments *given) {
    const char *const *values = given->values;
    int64_t root = 0;
    if (allfold_private_plugins_load() != ALLFOLD_OK)
        return cli_fail("%s", allfold_last_error());
    self->machine = *allfold_private_machine_usual();
    self->measures = values[OPTION_MEASURE] != NULL;
    CLI_TRY(read_calls(&self->calls, given));
    CLI_TRY(describe(self, given, ""));
    CLI_TRY(options_integer("--root", values[OPTION_ROOT], 0, self->fabric->size - 1, &root));
    if (self->measures && self->fabric->group_counts[ALLFOLD_LEVEL_HOST] > 1)
        return cli_misuse(
            "--measure starts ranks on this machine, so the cluster must be one host");
    self->calls.root = (int)root;
    for (int i = 0; i < self->calls.size_count; i++)
        self->counts[i] = bench_count(&self->calls, self->fabric->size, self->calls.sizes[i]);
    self->scenario = (scenario){.fabric = self->fabric,
                                .machine = &self->machine,
                                .collective = (allfold_collective)self->calls.collective->id,
                                .dtype = self->calls.dtype,
                                .root = self->calls.root,
                                .ordered = values[OPTION_REPRODUCIBLE] != NULL,
                                .mapped = self->calls.memory == BENCH_SHARED,
                                .repeated = self->measures,
                                .assess = allfold_private_needs_assess,
                                .counts = self->counts,
                                .size_count = self->calls.size_count};
    return EXIT_OK;
}

static exit_code predict(study *self, bool as_json) {
    const entrant *served = NULL;
    int64_t last_sign_of_life = clock_now();
    for (entrant *each = self->entrants; each < self->entrants + self->entrant_count; each++) {
        if (clock_now() - last_sign_of_life > PROGRESS_GAP) {
            cli_say("simulating %s, %d of %d; --algo takes fewer", each->name.chars,
                    (int)(each - self->entrants) + 1, self->entrant_count);
            last_sign_of_life = clock_now();
        }
        each->obstacle.status =
            allfold_private_scenario_predict(&self->scenario, each->recipe, each->predicted);
        if (each->obstacle.status == ALLFOLD_OK)
            served = each;
        else
            snprintf(each->obstacle.text, sizeof each->obstacle.text, "%s", allfold_last_error());
    }
    if (!served)
        return cli_fail("%s cannot be simulated: %s", self->entrants->name.chars,
                        self->entrants->obstacle.text);
    (as_json ? study_print_json : study_print)(self);
    return EXIT_OK;
}

/* The ranks get the cluster and the machine as they have been found here. */
static exit_code launch(const study *self, const arguments *given) {
    text machine = {0}, names[OPTIONS] = {{0}};
    allfold_private_machine_tell(&self->machine, &machine);
    arguments passed = *given;
    passed.values[OPTION_RANKS] = passed.values[OPTION_CALIBRATE] = NULL;
    passed.values[OPTION_CLUSTER] = self->cluster;
    passed.values[OPTION_MACHINE] = machine.chars;
    char *words[2 * OPTIONS + 2] = {(char *)allfold_collective_name(self->scenario.collective)};
    for (int i = 0, count = 1; i < OPTIONS; i++) {
        if (!passed.values[i])
            continue;
        text_add(&names[i], "--%s", command_sim.options[i].name);
        words[count++] = names[i].chars;
        if (command_sim.options[i].placeholder)
            words[count++] = (char *)passed.values[i];
    }
    if (self->scenario.ordered)
        setenv("ALLFOLD_REPRODUCIBLE", "1", 1);
    if (self->fabric->networked)
        setenv("ALLFOLD_TRANSPORTS", "tcp", 1);
    return launch_self(words, self->fabric->size);
}

static exit_code conduct(study *self, const arguments *given) {
    const char *const *values = given->values;
    int rank = 0;
    CLI_TRY(read_study(self, given));
    if (values[OPTION_ALGO])
        CLI_TRY(enter_all(self, values[OPTION_ALGO]));
    if (values[OPTION_CALIBRATE] || (self->measures && !values[OPTION_MACHINE]))
        CLI_TRY(calibrate(self, given));
    if (!values[OPTION_ALGO])
        CLI_TRY(enter_all(self, NULL));
    if (self->measures && !values[OPTION_AS_RANK])
        return launch(self, given);
    if (self->measures)
        CLI_TRY(host_measure(self, &rank));
    return rank == 0 ? predict(self, values[OPTION_JSON] != NULL) : EXIT_OK;
}

static exit_code sim(const arguments *given) {
    study *self = calloc(1, sizeof *self);
    if (!self)
        return cli_fail("out of memory");
    exit_code code = conduct(self, given);
    if (self->fabric)
        allfold_private_fabric_destroy(self->fabric);
    free(self->cluster);
    free(self);
    return code;
}

const command command_sim = {
    .name = "sim",
    .summary = "predict each algorithm's time, memory and connections on a cluster",
    .usage = "[COLLECTIVE] [-n N] [--cluster TEXT] [OPTION...]",
    .description =
        "Walks the plans of all ranks with clocks. Without --cluster it takes this machine's\n"
        "cores and sockets, and without --calibrate the constants of a usual server.",
    .options =
        {
            [OPTION_RANKS] = {"ranks", "n", "N",
                              "how many (default: the cluster's, or one a core)"},
            [OPTION_CLUSTER] = {"cluster", NULL, "TEXT",
                                "such as 'hosts=4 ranks=32 net=25Gbit@5us'"},
            [OPTION_MACHINE] = {"machine", NULL, "TEXT",
                                "a host's constants, such as 'post=9GB/s syscall=2us'"},
            [OPTION_SIZES] = {"sizes", NULL, "LIST",
                              "bytes of the larger buffer (default: " USUAL_SIZES ")"},
            [OPTION_DTYPE] = {"dtype", NULL, "TYPE", "such as i32 or bf16 (default: f32)"},
            [OPTION_MEMORY] = {"memory", NULL, "KIND",
                               "host (malloc; default) or shared (allfold_alloc)"},
            [OPTION_ROOT] = {"root", NULL, "RANK", "where there is one (default: 0)"},
            [OPTION_ALGO] = {"algo", NULL, "LIST",
                             "such as ring,mesh/tree or auto (default: all candidates)"},
            [OPTION_REPRODUCIBLE] = {"reproducible", NULL, NULL, "keep the canonical order"},
            [OPTION_CALIBRATE] = {"calibrate", NULL, NULL,
                                  "first measure the constants of this machine"},
            [OPTION_MEASURE] = {"measure", NULL, NULL,
                                "calibrate, time each algorithm here, and show the errors"},
            [OPTION_JSON] = {"json", NULL, NULL, "report as JSON"},
            [OPTION_AS_RANK] = {"as-rank", NULL, NULL, NULL},
        },
    .run = sim,
};
