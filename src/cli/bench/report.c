/* Prints a benchmark's results, as a table in the manner of nccl-tests or as JSON. */
#include <inttypes.h>
#include <stdio.h>

#include "cli/bench/bench.h"
#include "cli/json.h"
#include "cli/options.h"

static bool has(const bench_request *request, unsigned traits) {
    return request->collective && request->collective->traits & traits;
}

/* In units of 10^9 bytes a second. */
static double algorithm_bandwidth(const bench_result *result) {
    return (double)result->bytes / result->seconds / 1e9;
}

static double bus_bandwidth(const bench_request *request, int ranks, const bench_result *result) {
    return algorithm_bandwidth(result) * bench_bus_factor(request->collective, ranks);
}

static const char *name_of(const bench_request *request) {
    return request->collective ? bench_collective_name(request->collective->id) : "all";
}

static text title_of(const bench_request *request, int ranks) {
    text line = {0};
    text_add(&line, "allfold %s: %s, %d %s%s, %s memory", allfold_version(), name_of(request),
             ranks, ranks == 1 ? "rank (start more with -n)" : "ranks",
             request->streams ? " as streams" : "", buffers_memory_name((int)request->memory));
    if (request->buffers != BUFFERS_ALLOCATED)
        text_add(&line, ", %s", buffers_kind_name((int)request->buffers));
    if (request->graph)
        text_add(&line, ", from a graph");
    return line;
}

void report_title(const bench_request *request, int ranks) {
    printf("# %s", title_of(request, ranks).chars);
}

text report_setting(const bench_request *request, int ranks) {
    text line = title_of(request, ranks);
    if (has(request, ROOTED))
        text_add(&line, ", root %d", request->root);
    if (!has(request, NO_DATA))
        text_add(&line, ", %s%s", request->in_place ? "in place" : "out of place",
                 request->apart ? ", calls apart" : "");
    return line;
}

void report_heading(const bench_request *request, int ranks, const gpu_paths *paths) {
    /* The library tells its choice only for host memory. */
    bool is_known = request->memory != BENCH_CUDA || request->algorithms;
    const char *last = is_known && !has(request, MESSAGES) ? "  algorithm" : "";
    printf("# %s\n", report_setting(request, ranks).chars);
    paths_print(paths);
    if (has(request, NO_DATA)) {
        printf("#%9s %12s%s\n#%9s %12s\n", "iters", "time", last, "", "(us)");
        return;
    }
    printf("#%11s %12s %9s %6s %12s %8s %8s %7s%s\n", "size", "count", "type", "redop", "time",
           "algbw", "busbw", "#wrong", last);
    printf("#%11s %12s %9s %6s %12s %8s %8s\n", "(B)", "(elements)", "", "", "(us)", "(GB/s)",
           "(GB/s)");
}

void report_row(const bench_request *request, int ranks, const bench_result *result) {
    const char *used = result->choice.algorithm;
    if (has(request, NO_DATA))
        printf("%10" PRId64 " %12.2f", result->iterations, result->seconds * 1e6);
    else
        printf("%12zu %12zu %9s %6s %12.2f %8.2f %8.2f %7" PRIu64, result->bytes, result->count,
               allfold_dtype_name(request->dtype),
               has(request, REDUCES) ? allfold_op_name(request->op) : "none", result->seconds * 1e6,
               algorithm_bandwidth(result), bus_bandwidth(request, ranks, result), result->wrong);
    if (result->asked && *used && !options_same_name(result->asked, used))
        printf("  %s=%s", result->asked, used);
    else if (*used || result->asked)
        printf("  %s", *used ? used : result->asked);
    printf("\n");
}

void report_verdict(bool is_right) {
    printf("# %s\n", is_right ? "All results are right." : "WRONG RESULTS.");
}

void report_add_result(json *out, const bench_request *request, int ranks,
                       const bench_result *result) {
    const allfold_choice *choice = &result->choice;
    json_integer(out, "iterations", result->iterations);
    json_number(out, "time_us", result->seconds * 1e6);
    if (!has(request, NO_DATA)) {
        json_integer(out, "bytes", result->bytes);
        json_integer(out, "count", result->count);
        json_number(out, "algbw_gbs", algorithm_bandwidth(result));
        json_number(out, "busbw_gbs", bus_bandwidth(request, ranks, result));
        json_integer(out, "wrong", result->wrong);
    }
    json_string(out, "asked", result->asked);
    json_string(out, "algorithm", *choice->algorithm ? choice->algorithm : NULL);
    if (*choice->algorithm) {
        json_string(out, "transports", choice->transports);
        json_number(out, "model_us", choice->seconds * 1e6);
        json_string(out, "reason", choice->reason);
    }
}

void report_add_call(json *out, const bench_request *request) {
    json_string(out, "collective", name_of(request));
    if (request->memory == BENCH_CUDA && request->collective) {
        json_string(out, "buffers", buffers_kind_name((int)request->buffers));
        json_bool(out, "graph", request->graph);
    }
    if (has(request, ROOTED))
        json_integer(out, "root", request->root);
    if (request->collective && !has(request, NO_DATA)) {
        json_string(out, "dtype", allfold_dtype_name(request->dtype));
        json_string(out, "op", has(request, REDUCES) ? allfold_op_name(request->op) : NULL);
        json_bool(out, "in_place", request->in_place);
        json_bool(out, "apart", request->apart);
    }
}

void report_open_json(json *out, const bench_request *request, int ranks, const gpu_paths *paths) {
    json_open(out, NULL, '{');
    json_string(out, "version", allfold_version());
    report_add_call(out, request);
    json_integer(out, "ranks", ranks);
    json_string(out, "memory", buffers_memory_name((int)request->memory));
    json_string(out, "algorithm", request->algorithms);
    if (request->memory == BENCH_CUDA)
        json_bool(out, "streams", request->streams);
    paths_add_json(paths, out);
    json_open(out, "results", '[');
}

void report_close_json(json *out) {
    json_close(out, ']');
    json_close(out, '}');
}
