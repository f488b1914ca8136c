/* The report of allfold tune, as a table or as JSON. */
#include <stdio.h>

#include "cli/json.h"
#include "cli/tune/tune.h"

static const comparison *find_worst(const comparison *comparisons, int count) {
    const comparison *worst = comparisons;
    for (const comparison *of = comparisons; of < comparisons + count; of++)
        worst = comparison_ratio(of) > comparison_ratio(worst) ? of : worst;
    return worst;
}

void tell_heading(void) {
    printf("# %-13s %10s  %-24s %10s  %-24s %10s %6s\n", "collective", "bytes", "default",
           "time us", "fastest forced", "time us", "ratio");
}

void tell_row(const comparison *of) {
    const runner *best = &of->forced[of->best];
    printf("%-15s %10zu  %-24s %10.2f  %-24s %10.2f %6.2f\n",
           allfold_collective_name(of->collective), of->bytes, of->usual.name,
           of->usual.seconds * 1e6, best->name, best->seconds * 1e6, comparison_ratio(of));
    fflush(stdout);
}

void tell_end(const tune_request *request, const comparison *comparisons, int count) {
    const comparison *worst = find_worst(comparisons, count);
    printf("# All results are right. The default takes at most %.2f times the fastest (%s, %zu "
           "bytes).\n# The rules are in %s; name it in ALLFOLD_TUNING_FILE to use them.\n",
           comparison_ratio(worst), allfold_collective_name(worst->collective), worst->bytes,
           request->path);
}

static void add_runner(json *out, const char *key, const runner *of) {
    json_open(out, key, '{');
    json_string(out, "algorithm", of->name);
    json_number(out, "time_us", of->seconds * 1e6);
    json_number(out, "model_us", of->expected * 1e6);
    json_close(out, '}');
}

static void add_comparison(json *out, const comparison *of) {
    json_open(out, NULL, '{');
    json_string(out, "collective", allfold_collective_name(of->collective));
    json_integer(out, "bytes", of->bytes);
    add_runner(out, "default", &of->usual);
    add_runner(out, "best", &of->forced[of->best]);
    json_number(out, "ratio", comparison_ratio(of));
    json_open(out, "candidates", '[');
    for (int i = 0; i < of->count; i++)
        add_runner(out, NULL, &of->forced[i]);
    json_close(out, ']');
    json_close(out, '}');
}

void tell_json(const tune_request *request, int ranks, const comparison *comparisons, int count) {
    json out = {0};
    json_open(&out, NULL, '{');
    json_string(&out, "version", allfold_version());
    json_string(&out, "file", request->path);
    json_integer(&out, "ranks", (uint64_t)ranks);
    json_string(&out, "dtype", allfold_dtype_name(request->bench.dtype));
    json_number(&out, "worst_ratio", comparison_ratio(find_worst(comparisons, count)));
    json_open(&out, "results", '[');
    for (int i = 0; i < count; i++)
        add_comparison(&out, &comparisons[i]);
    json_close(&out, ']');
    json_close(&out, '}');
}
