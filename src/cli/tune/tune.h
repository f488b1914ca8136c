/* What allfold tune is asked to measure, and what it finds. */
#ifndef ALLFOLD_CLI_TUNE_TUNE_H
#define ALLFOLD_CLI_TUNE_TUNE_H

#include "cli/bench/bench.h"
#include "select/select.h"

/* Each size of 12 collectives may need a rule, and of 7 a second, for the aggregation service. The
 * other 4 have no sizes. */
enum { MOST_TUNED_SIZES = 64 };
_Static_assert((12 + 7) * MOST_TUNED_SIZES + 2 * 4 <= MOST_TUNED_RULES, "the rules can be read");

#define SERVICE_NAME "aggregate"

typedef struct tune_request {
    bench_request bench; /* with sizes in rising order */
    uint32_t collectives;
    const char *path;
} tune_request;

typedef struct runner {
    char name[2 * NAME_BYTES];
    double seconds;
    double expected; /* by the cost model */
} runner;

/* One size of one collective. */
typedef struct comparison {
    allfold_collective collective;
    size_t bytes;      /* of the larger buffer */
    size_t own_bytes;  /* of the message or of a block, which rules go by */
    runner usual;      /* the library's choice */
    bool asks_service; /* it was entered, though it may have been away */
    int count, best;
    runner forced[MOST_CONTENDERS];
} comparison;

static inline double comparison_ratio(const comparison *of) {
    return of->usual.seconds / of->forced[of->best].seconds;
}

/* Joins the job as one rank, and measures. Rank 0 reports and saves. */
exit_code comparisons_run(const tune_request *request);

exit_code save_rules(const tune_request *request, const fabric *joined,
                     const comparison *comparisons, int count);

void tell_heading(void);
void tell_row(const comparison *of);
void tell_end(const tune_request *request, const comparison *comparisons, int count);
void tell_json(const tune_request *request, int ranks, const comparison *comparisons, int count);

#endif
