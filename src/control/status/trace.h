/* A copy of a record that needs no communicator, and its file in Chrome's trace event format. */
#ifndef ALLFOLD_CONTROL_STATUS_TRACE_H
#define ALLFOLD_CONTROL_STATUS_TRACE_H

#include <stdio.h>

#include "base/text.h"
#include "control/watch/watch.h"
#include "topology/member.h"

/* Fields may be added to a version. It changes when one goes, or changes its meaning. */
enum { TRACE_VERSION = 1 };

/* Times are nanoseconds of the wall clock. Calls do not overlap. */
typedef struct trace_call {
    signature call;
    int64_t start, end;
    bool is_stamped; /* by the executor, which is closer to the truth than any sample */
    bool has_ended, is_start_measured, is_end_measured;
    int waiting_for; /* a rank, or -1 */
} trace_call;

typedef struct trace {
    uint64_t communicator;
    int rank, size, job_rank;
    member process;
    int64_t time; /* of the failure, or else of the copy */
    failure failure;
    int count;
    trace_call calls[];
} trace;

void trace_print(const trace *self, FILE *out);

/* The file appears whole or not at all. Unless it `replaces`, a name that is taken is changed. */
allfold_status trace_save(const trace *self, text *name, bool replaces);

/* The same without replacing, under the control lock: it gives up on a file system that is slow or
 * hangs. It frees the trace. */
allfold_status trace_save_in_time(trace *self, text *name);

#endif
