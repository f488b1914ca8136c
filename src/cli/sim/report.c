/* Prints predictions, as a table for each size or as JSON. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "cli/json.h"
#include "cli/sim/sim.h"

static const char *const connection_names[CONNECTION_USES] = {"data", "control"};
static const char *const memory_names[MEMORY_USES] = {"tables", "plan", "scratch", "shared",
                                                      "network"};

static text tell_machine(const study *self) {
    text told = {0};
    allfold_private_machine_tell(&self->machine, &told);
    return told;
}

static void print_heading(const study *self) {
    int hosts = self->fabric->group_counts[ALLFOLD_LEVEL_HOST];
    printf("# allfold %s: %s of %s, %d ranks on %d %s, %s memory, %s\n", allfold_version(),
           allfold_collective_name(self->scenario.collective),
           allfold_dtype_name(self->calls.dtype), self->fabric->size, hosts,
           hosts == 1 ? "host" : "hosts", buffers_memory_name((int)self->calls.memory),
           self->scenario.repeated ? "calls back to back" : "one call");
    printf("# --cluster '");
    for (const char *at = self->cluster; *at; at++)
        putchar(strchr("\r\n", *at) ? ' ' : *at);
    printf("'\n# --machine '%s'\n", tell_machine(self).chars);
    printf("# Times are in us, and shares are of the critical path. * is the library's choice.\n");
    printf("# Memory is in MiB. It and the connections are those of the rank that needs most.\n");
    for (const entrant *each = self->entrants; each < self->entrants + self->entrant_count; each++)
        if (each->obstacle.status != ALLFOLD_OK)
            printf("# %s is left out: %s\n", each->name.chars, each->obstacle.text);
}

static void print_row(const study *self, const entrant *of, int size, bool chosen) {
    const prediction *found = &of->predicted[size];
    printf("%c %-34s", chosen ? '*' : ' ', of->name.chars);
    if (isinf(found->seconds)) {
        printf(" needs a link that is missing\n");
        return;
    }
    printf(" %12.2f", found->seconds * 1e6);
    if (of->measured[size] > 0)
        printf(" %12.2f %+5.0f%%", of->measured[size] * 1e6,
               100 * (found->seconds / of->measured[size] - 1));
    else if (self->measures)
        printf(" %12s %6s", "-", "-");
    for (int cause = 0; cause < SIM_CAUSES; cause++)
        printf(" %8.0f%%", found->seconds > 0 ? 100 * found->causes[cause] / found->seconds : 0);
    printf(" %9.1f %11zu", (double)needs_bytes(&found->needs) / MIB,
           needs_connections(&found->needs));
    printf("  %s of rank %d, %.0f%%\n", resource_names[found->bottleneck], found->bottleneck_rank,
           100 * found->bottleneck_share);
}

static bool is_chosen(const standing *ranked, const entrant *of) {
    return of->recipe.algorithm == ALGORITHM_AUTO ||
           strcmp(of->name.chars, ranked->chosen.chars) == 0;
}

static void print_size(const study *self, int size) {
    standing ranked;
    text title = {0};
    study_rank(self, size, &ranked);
    text_add(&title, "%zu bytes", study_bytes(self, size));
    printf("\n%-36s %12s", title.chars, "predicted");
    if (self->measures)
        printf(" %12s %6s", "measured", "error");
    for (int cause = 0; cause < SIM_CAUSES; cause++)
        printf(" %9s", cause_names[cause]);
    printf(" %9s %11s  busiest\n", "memory", "connections");
    for (int i = 0; i < ranked.count; i++)
        print_row(self, ranked.order[i], size, is_chosen(&ranked, ranked.order[i]));
    printf("%s\nThe library chooses %s.\n", ranked.why.chars, ranked.chosen.chars);
}

void study_print(const study *self) {
    print_heading(self);
    for (int size = 0; size < self->calls.size_count; size++)
        print_size(self, size);
    accuracy found = study_judge(self);
    if (found.count > 0)
        printf("\n# From %zu KiB on, %d of %d predictions are within %.0f%%. The mean error is "
               "%.0f%%, and the worst %.0f%%.\n",
               STUDY_JUDGED_BYTES / KIB, found.within, found.count, 100 * STUDY_TOLERANCE,
               100 * found.mean, 100 * found.worst);
}

static void add_parts(json *out, const char *key, const char *const *names, const size_t *parts,
                      int count, size_t total) {
    json_open(out, key, '{');
    json_integer(out, "total", total);
    for (int i = 0; i < count; i++)
        json_integer(out, names[i], parts[i]);
    json_close(out, '}');
}

static void add_needs(json *out, const prediction *found) {
    const sim_needs *of = &found->needs;
    add_parts(out, "connections", connection_names, of->connections, CONNECTION_USES,
              needs_connections(of));
    add_parts(out, "memory_bytes", memory_names, of->bytes, MEMORY_USES, needs_bytes(of));
    json_integer(out, "walked_ranks", (uint64_t)found->walked_ranks);
}

static void add_candidate(json *out, const entrant *of, int size) {
    const prediction *found = &of->predicted[size];
    json_open(out, NULL, '{');
    json_string(out, "algorithm", of->name.chars);
    json_number(out, "time_us", found->seconds * 1e6);
    if (of->measured[size] > 0) {
        json_number(out, "measured_us", of->measured[size] * 1e6);
        json_number(out, "error", found->seconds / of->measured[size] - 1);
    }
    json_open(out, "critical_path_us", '{');
    for (int cause = 0; cause < SIM_CAUSES; cause++)
        json_number(out, cause_names[cause], found->causes[cause] * 1e6);
    json_close(out, '}');
    json_open(out, "bottleneck", '{');
    json_string(out, "resource",
                isinf(found->seconds) ? "missing link" : resource_names[found->bottleneck]);
    json_integer(out, "rank", (uint64_t)found->bottleneck_rank);
    json_number(out, "busy", found->bottleneck_share);
    json_close(out, '}');
    if (isfinite(found->seconds))
        add_needs(out, found);
    json_close(out, '}');
}

static void add_size(json *out, const study *self, int size) {
    standing ranked;
    study_rank(self, size, &ranked);
    bool won = ranked.count > 0 && isfinite(ranked.order[0]->predicted[size].seconds);
    json_open(out, NULL, '{');
    json_integer(out, "bytes", study_bytes(self, size));
    json_integer(out, "count", self->counts[size]);
    json_string(out, "winner", won ? ranked.order[0]->name.chars : NULL);
    json_string(out, "why", ranked.why.chars);
    json_string(out, "choice", ranked.chosen.chars);
    json_open(out, "candidates", '[');
    for (int i = 0; i < ranked.count; i++)
        add_candidate(out, ranked.order[i], size);
    json_close(out, ']');
    json_close(out, '}');
}

static void add_accuracy(json *out, accuracy found) {
    json_open(out, "accuracy", '{');
    json_integer(out, "predictions", (uint64_t)found.count);
    json_integer(out, "within_25_percent", (uint64_t)found.within);
    json_number(out, "mean_error", found.mean);
    json_number(out, "worst_error", found.worst);
    json_close(out, '}');
}

void study_print_json(const study *self) {
    json out = {0};
    json_open(&out, NULL, '{');
    json_string(&out, "version", allfold_version());
    json_string(&out, "collective", allfold_collective_name(self->scenario.collective));
    json_string(&out, "dtype", allfold_dtype_name(self->calls.dtype));
    json_string(&out, "memory", buffers_memory_name((int)self->calls.memory));
    json_integer(&out, "ranks", (uint64_t)self->fabric->size);
    json_string(&out, "cluster", self->cluster);
    json_string(&out, "machine", tell_machine(self).chars);
    json_open(&out, "left_out", '{');
    for (const entrant *each = self->entrants; each < self->entrants + self->entrant_count; each++)
        if (each->obstacle.status != ALLFOLD_OK)
            json_string(&out, each->name.chars, each->obstacle.text);
    json_close(&out, '}');
    json_open(&out, "results", '[');
    for (int size = 0; size < self->calls.size_count; size++)
        add_size(&out, self, size);
    json_close(&out, ']');
    if (self->measures)
        add_accuracy(&out, study_judge(self));
    json_close(&out, '}');
}
