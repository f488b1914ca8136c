/* allfold verify: proves algorithms for each collective that they serve. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cli/json.h"
#include "cli/options.h"
#include "select/plugins.h"
#include "select/scenario.h"

enum { OPTION_RANKS, OPTION_COLLECTIVE, OPTION_CLUSTER, OPTION_JSON };
enum { MOST_COUNTS = 256, MOST_NAMED = 256 };

#define USUAL_RANKS "1-9,11,16,27,64"

typedef struct proofs {
    candidate algorithms[MOST_NAMED];
    int algorithm_count;
    int collective; /* or -1 for all */
    int ranks[MOST_COUNTS];
    int rank_count;
    fabric *cluster;
    bool as_json;
    json out;
    int proved, refused, failed;
    bool partly; /* some proof did not cover all races */
} proofs;

/* Of one algorithm for one collective, at all numbers of ranks. */
typedef struct verdict {
    findings found;
    bool refuses[MOST_COUNTS];
    int refusals;
    failure refusal, flaw;
    double seconds;
} verdict;

static const char *name_collective(int index) {
    return allfold_collective_name((allfold_collective)index);
}

static exit_code add_ranks(proofs *self, char *item) {
    char *dash = strchr(item, '-');
    int64_t low = 0, high = 0;
    if (dash)
        *dash = '\0';
    if (!text_to_integer(text_trim(item), 1, VERIFY_MOST_RANKS, &low) ||
        !text_to_integer(text_trim(dash ? dash + 1 : item), low, VERIFY_MOST_RANKS, &high))
        return cli_misuse("--ranks takes numbers from 1 to %d, as in 8 or 2-16,1024",
                          VERIFY_MOST_RANKS);
    if (high - low >= MOST_COUNTS - self->rank_count)
        return cli_misuse("--ranks takes at most %d numbers", MOST_COUNTS);
    while (low <= high)
        self->ranks[self->rank_count++] = (int)low++;
    return EXIT_OK;
}

static exit_code read_ranks(proofs *self, const char *typed) {
    char *copy = strdup(typed), *rest = copy;
    exit_code code = copy ? EXIT_OK : cli_fail("out of memory");
    while (code == EXIT_OK && rest)
        code = add_ranks(self, strsep(&rest, ","));
    free(copy);
    return code;
}

static exit_code read_cluster(proofs *self, const char *description) {
    if (allfold_private_fabric_describe(description, &self->cluster) != ALLFOLD_OK)
        return cli_misuse("%s", allfold_last_error());
    if (self->cluster->size > VERIFY_MOST_RANKS)
        return cli_misuse("at most %d ranks can be verified", VERIFY_MOST_RANKS);
    self->ranks[self->rank_count++] = self->cluster->size;
    return EXIT_OK;
}

static bool is_wanted(const proofs *self, recipe of, int collective) {
    return (self->collective < 0 || collective == self->collective) &&
           allfold_private_recipe_offers(of, (allfold_collective)collective);
}

/* Yields whether it has any plans for the collectives in question. */
static exit_code add_algorithm(proofs *self, const char *name, bool *offers) {
    if (self->algorithm_count == MOST_NAMED)
        return cli_misuse("it takes at most %d algorithms", MOST_NAMED);
    candidate *added = &self->algorithms[self->algorithm_count];
    recipe_name told;
    if (allfold_private_recipe_find(name, &added->recipe, &told) != ALLFOLD_OK)
        return cli_misuse("%s", allfold_last_error());
    memcpy(added->name, told.chars, sizeof added->name);
    *offers = false;
    for (int collective = 0; collective < COLLECTIVE_COUNT; collective++)
        *offers |= is_wanted(self, added->recipe, collective);
    self->algorithm_count += *offers;
    return EXIT_OK;
}

static exit_code read_algorithms(proofs *self, char *const *words) {
    bool offers = false;
    for (int id = 0; !words[0] && allfold_private_algorithm_get(id); id++)
        CLI_TRY(add_algorithm(self, allfold_private_algorithm_get(id)->name, &offers));
    for (; *words; words++) {
        CLI_TRY(add_algorithm(self, *words, &offers));
        const candidate *added = &self->algorithms[self->algorithm_count];
        if (!offers && added->recipe.algorithm == ALGORITHM_MESH) {
            int before = self->algorithm_count;
            CLI_TRY(add_algorithm(self, "mesh_one_shot", &offers));
            CLI_TRY(add_algorithm(self, "mesh_two_shot", &offers));
            offers = self->algorithm_count > before;
        }
        if (!offers)
            return cli_misuse("%s has no plans for %s", added->name,
                              self->collective < 0 ? "any collective"
                                                   : name_collective(self->collective));
    }
    return EXIT_OK;
}

static exit_code read_request(proofs *self, const arguments *given) {
    const char *const *values = given->values;
    if (allfold_private_plugins_load() != ALLFOLD_OK)
        return cli_fail("%s", allfold_last_error());
    if (values[OPTION_RANKS] && values[OPTION_CLUSTER])
        return cli_misuse(
            "a cluster has its own number of ranks, as in --cluster 'hosts=4 ranks=32'");
    CLI_TRY(options_choice("--collective", values[OPTION_COLLECTIVE], name_collective,
                           &self->collective));
    CLI_TRY(values[OPTION_CLUSTER]
                ? read_cluster(self, values[OPTION_CLUSTER])
                : read_ranks(self, values[OPTION_RANKS] ? values[OPTION_RANKS] : USUAL_RANKS));
    return read_algorithms(self, given->words);
}

/* The command has a last error of its own, which failure_keep would take. */
static void keep_error(failure *kept, allfold_status status) {
    kept->status = status;
    snprintf(kept->text, sizeof kept->text, "%s", allfold_last_error());
}

/* It stops at the first flaw. */
static void prove(const proofs *self, recipe of, allfold_collective collective, verdict *made) {
    *made = (verdict){.found = {.canonical = true, .races_checked = true}};
    int64_t start = clock_now();
    for (int i = 0; i < self->rank_count && made->flaw.status == ALLFOLD_OK; i++) {
        findings found;
        allfold_status status =
            allfold_private_prove(of, collective, self->cluster, self->ranks[i], &found);
        if (status == ALLFOLD_OK) {
            made->found.canonical &= found.canonical;
            made->found.races_checked &= found.races_checked;
        } else {
            made->refuses[i] = status == ALLFOLD_ERR_UNSUPPORTED;
            made->refusals += made->refuses[i];
            keep_error(made->refuses[i] ? &made->refusal : &made->flaw, status);
        }
    }
    made->seconds = clock_seconds(clock_now() - start);
}

static const char *outcome(const proofs *self, const verdict *of) {
    if (of->flaw.status != ALLFOLD_OK)
        return of->flaw.status == ALLFOLD_ERR_NO_MEMORY ? "unproved" : "flawed";
    return of->refusals == self->rank_count ? "refuses" : "proved";
}

static void add_json(proofs *self, const char *name, int collective, const verdict *of,
                     bool proved) {
    json *out = &self->out;
    json_open(out, NULL, '{');
    json_string(out, "algorithm", name);
    json_string(out, "collective", name_collective(collective));
    json_string(out, "outcome", outcome(self, of));
    json_bool(out, "canonical", proved && of->found.canonical);
    json_bool(out, "races_checked", proved && of->found.races_checked);
    json_string(out, "flaw", of->flaw.status ? of->flaw.text : NULL);
    json_string(out, "refusal", of->refusals ? of->refusal.text : NULL);
    json_open(out, "refused_ranks", '[');
    for (int i = 0; i < self->rank_count; i++)
        if (of->refuses[i])
            json_integer(out, NULL, (uint64_t)self->ranks[i]);
    json_close(out, ']');
    json_number(out, "seconds", of->seconds);
    json_close(out, '}');
}

static void print_row(const proofs *self, const char *name, int collective, const verdict *of,
                      bool proved) {
    printf("%-20s %-16s %7.2f  %s", name, name_collective(collective), of->seconds,
           outcome(self, of));
    if (proved)
        printf("%s%s", of->found.canonical ? ", canonical" : "",
               of->found.races_checked ? "" : ", but for races");
    for (int i = 0, told = 0; proved && i < self->rank_count; i++)
        if (of->refuses[i])
            printf("%s%d", told++ ? "," : "; it refuses ranks ", self->ranks[i]);
    if (of->flaw.status || of->refusals)
        printf(": %s", of->flaw.status ? of->flaw.text : of->refusal.text);
    printf("\n");
    fflush(stdout);
}

static void report(proofs *self, const char *name, int collective, const verdict *of) {
    bool failed = of->flaw.status != ALLFOLD_OK;
    bool proved = !failed && of->refusals < self->rank_count;
    self->proved += proved;
    self->failed += failed;
    self->refused += !proved && !failed;
    self->partly |= proved && !of->found.races_checked;
    if (self->as_json)
        add_json(self, name, collective, of, proved);
    else
        print_row(self, name, collective, of, proved);
}

static void open_report(proofs *self, const char *cluster) {
    if (!self->as_json) {
        printf("# ranks ");
        for (int i = 0; i < self->rank_count; i++)
            printf("%s%d", i ? "," : "", self->ranks[i]);
        printf(", on %s\n%-20s %-16s %7s  %s\n",
               cluster ? "the described cluster" : "one host and on a cluster of unequal hosts",
               "# algorithm", "collective", "seconds", "outcome");
        return;
    }
    json_open(&self->out, NULL, '{');
    json_string(&self->out, "version", allfold_version());
    json_string(&self->out, "cluster", cluster);
    json_open(&self->out, "ranks", '[');
    for (int i = 0; i < self->rank_count; i++)
        json_integer(&self->out, NULL, (uint64_t)self->ranks[i]);
    json_close(&self->out, ']');
    json_open(&self->out, "results", '[');
}

static void close_report(proofs *self) {
    if (self->as_json) {
        json_close(&self->out, ']');
        json_close(&self->out, '}');
        return;
    }
    printf("# %d proved, %d refused, %d failed. ", self->proved, self->refused, self->failed);
    printf("A proof covers the result, deadlock and races, in place and not.\n");
    if (self->partly)
        printf("# Races are all checked only up to %d ranks.\n", VERIFY_RACE_RANKS);
}

static exit_code prove_all(proofs *self, const arguments *given) {
    CLI_TRY(read_request(self, given));
    open_report(self, given->values[OPTION_CLUSTER]);
    for (const candidate *each = self->algorithms; each < self->algorithms + self->algorithm_count;
         each++) {
        for (int collective = 0; collective < COLLECTIVE_COUNT; collective++) {
            verdict made;
            if (!is_wanted(self, each->recipe, collective))
                continue;
            prove(self, each->recipe, (allfold_collective)collective, &made);
            report(self, each->name, collective, &made);
        }
    }
    close_report(self);
    return self->failed > 0 || self->proved == 0 ? EXIT_FAILED : EXIT_OK;
}

static exit_code verify(const arguments *given) {
    proofs self = {.collective = -1, .as_json = given->values[OPTION_JSON] != NULL};
    exit_code code = prove_all(&self, given);
    if (self.cluster)
        allfold_private_fabric_destroy(self.cluster);
    return code;
}

const command command_verify = {
    .name = "verify",
    .summary = "prove that algorithms are right, and free of deadlock and races",
    .usage = "[ALGORITHM...] [OPTION...]",
    .description =
        "Runs the plans of all ranks against each other, on symbols in place of data. Without a\n"
        "name it takes every algorithm, those of ALLFOLD_PLUGINS too; mesh/ring is a hierarchy.\n"
        "All races are found up to 1024 ranks, and the rest holds up to 16384.",
    .options =
        {
            [OPTION_RANKS] = {"ranks", "n", "LIST", "numbers of ranks (default: " USUAL_RANKS ")"},
            [OPTION_COLLECTIVE] = {"collective", "c", "NAME", "such as allreduce (default: all)"},
            [OPTION_CLUSTER] = {"cluster", NULL, "TEXT",
                                "prove on this one, such as 'hosts=4 ranks=32'"},
            [OPTION_JSON] = {"json", NULL, NULL, "report as JSON"},
        },
    .run = verify,
};
