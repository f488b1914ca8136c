/* Turns the measurements of allfold tune into rules, and writes their file. */
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/draft.h"
#include "cli/tune/tune.h"

/* A smaller lead over the library's choice may be noise. */
#define SMALLEST_GAIN 1.03
/* Beyond this, bandwidth alone decides. */
#define LARGE_BYTES (64 * MIB)

/* ---- Rules ---- */

static double time_of(const comparison *of, const char *name) {
    for (int i = 0; i < of->count; i++)
        if (strcmp(of->forced[i].name, name) == 0)
            return of->forced[i].seconds;
    return INFINITY;
}

static const char *winner(const comparison *of) {
    double usual = MIN(of->usual.seconds, time_of(of, of->usual.name));
    const runner *best = &of->forced[of->best];
    return best->seconds * SMALLEST_GAIN < usual ? best->name : of->usual.name;
}

/* Where ranks cannot agree on a size, one algorithm must do for all of them. */
static const char *overall_winner(const comparison *first, const comparison *end) {
    const char *best = first->usual.name;
    double least = 1 / SMALLEST_GAIN;
    for (const runner *item = first->forced; item < first->forced + first->count; item++) {
        double mean = 0;
        for (const comparison *of = first; of < end; of++)
            mean += time_of(of, item->name) / of->usual.seconds / (double)(end - first);
        best = mean < least ? item->name : best;
        least = MIN(least, mean);
    }
    return best;
}

/* A size speaks for those from half of it to twice it, as far as no other is nearer. */
static size_t border(const comparison *lower) {
    return (size_t)sqrt((double)lower[0].own_bytes * (double)lower[1].own_bytes);
}

static size_t lowest(const comparison *of, const comparison *first) {
    size_t low = of->own_bytes <= 16 ? 0 : of->own_bytes / 2 + 1;
    return of == first ? low : MAX(low, border(of - 1) + 1);
}

static size_t highest(const comparison *of, const comparison *end) {
    if (of + 1 < end)
        return MIN(2 * of->own_bytes, border(of));
    return of->bytes >= LARGE_BYTES ? SIZE_MAX : 2 * of->own_bytes;
}

static void write_size(FILE *file, size_t bytes) {
    if (bytes != SIZE_MAX && bytes > 0 && bytes % KIB == 0)
        fprintf(file, "%zu%s", bytes / (bytes % MIB ? KIB : MIB), bytes % MIB ? "K" : "M");
    else if (bytes != SIZE_MAX)
        fprintf(file, "%zu", bytes);
}

static bool is_service(const char *name) {
    return strcmp(name, SERVICE_NAME) == 0;
}

/* NULL where it has lost. */
static const char *service_winner(const comparison *of) {
    return is_service(winner(of)) ? SERVICE_NAME : NULL;
}

/* For when the service is away, too. */
static const char *own_winner(const comparison *of) {
    const runner *best = of->forced;
    for (const runner *item = of->forced; item < of->forced + of->count; item++)
        best = !is_service(item->name) && item->seconds < best->seconds ? item : best;
    return service_winner(of) ? best->name : winner(of);
}

static void write_ranges(FILE *file, const comparison *first, const comparison *end,
                         const char *(*pick)(const comparison *)) {
    for (const comparison *from = first, *to = first; from < end; from = ++to) {
        if (!pick(from))
            continue;
        while (to + 1 < end && pick(to + 1) && strcmp(pick(to + 1), pick(from)) == 0 &&
               lowest(to + 1, first) == highest(to, end) + 1)
            to++;
        fprintf(file, "%s:", allfold_collective_name(first->collective));
        write_size(file, lowest(from, first));
        fputc('-', file);
        write_size(file, highest(to, end));
        fprintf(file, " = %s\n", pick(from));
    }
}

/* The first rule that can be followed holds, so those for the service come first. */
static void write_collective(FILE *file, const comparison *first, const comparison *end) {
    const char *name = allfold_collective_name(first->collective);
    const uint32_t sizeless = COLLECTIVE_BIT(ALLFOLD_BARRIER) | COLLECTIVE_BIT(ALLFOLD_ALLTOALLV) |
                              COLLECTIVE_BIT(ALLFOLD_GATHERV) | COLLECTIVE_BIT(ALLFOLD_SCATTERV);
    if (sizeless & COLLECTIVE_BIT(first->collective)) {
        const char *best = overall_winner(first, end);
        fprintf(file, "%s = %s\n", name, best);
        if (is_service(best))
            fprintf(file, "%s = %s\n", name, own_winner(first));
        return;
    }
    write_ranges(file, first, end, service_winner);
    write_ranges(file, first, end, own_winner);
}

/* While the service is away, a call that names it runs by another algorithm. */
static bool has_timed_service(const comparison *comparisons, int count) {
    int asked = 0, missed = 0;
    for (const comparison *of = comparisons; of < comparisons + count; of++) {
        asked += of->asks_service;
        missed += of->asks_service && isinf(time_of(of, SERVICE_NAME));
    }
    if (missed > 0)
        cli_say("the aggregation service was away for %d of %d sizes, so no rule counts against it",
                missed, asked);
    return asked > 0 && missed == 0;
}

static void write_all(FILE *file, const fabric *joined, const comparison *comparisons, int count) {
    text heading = {0};
    allfold_private_tuning_heading(joined, has_timed_service(comparisons, count), &heading);
    fprintf(file, "# Written by allfold tune %s. ALLFOLD_TUNING_FILE loads it.\n%s\n",
            allfold_version(), heading.chars);
    for (const comparison *first = comparisons, *end = comparisons; first < comparisons + count;
         first = end) {
        while (end < comparisons + count && end->collective == first->collective)
            end++;
        write_collective(file, first, end);
    }
}

/* ---- The file ---- */

exit_code save_rules(const tune_request *request, const fabric *joined,
                     const comparison *comparisons, int count) {
    draft made;
    CLI_TRY(draft_open(request->path, &made));
    write_all(made.file, joined, comparisons, count);
    return draft_finish(&made);
}
