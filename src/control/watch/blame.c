/* Finds who holds up a stalled call, which is seldom the rank that this one waits for. */
#include <stdlib.h>

#include "base/util.h"
#include "control/overlay/overlay.h"
#include "control/watch/watch_state.h"

/* The gravest first. Ranks of a later kind may only be waiting for those of an earlier one. */
typedef enum fault { SILENT, ABSENT, UNSTARTED, BEHIND, IDLE, BLAMELESS } fault;

static fault fault_of(const watch *self, int rank) {
    const report *told = &self->census.reports[rank];
    bool pending = told->flags & REPORT_HAS_PENDING;
    if (!told->flags)
        return SILENT;
    if (pending && !serial_before(self->census.sequence, told->pending.sequence) &&
        (told->flags & REPORT_UNSTARTED))
        return UNSTARTED;
    if (pending && serial_before(told->pending.sequence, self->census.sequence))
        return BEHIND;
    /* A captured call counts as made, though its graph may never be launched. */
    if (!pending && (told->flags & REPORT_HAS_CALL) && told->call.memory != ALLFOLD_HOST)
        return IDLE;
    return told->flags & REPORT_MADE ? BLAMELESS : ABSENT;
}

static void add_culprits(const watch *self, text *out, fault kind, int first, int count) {
    int size = self->job->size;
    bool *chosen = count == 1 ? NULL : calloc(size, sizeof *chosen);
    if (!chosen) {
        text_add(out, "%s", job_rank_name(self->job, first).chars);
        return;
    }
    for (int rank = 0; rank < size; rank++)
        chosen[rank] = fault_of(self, rank) == kind;
    text_add_ranks(out, chosen, size);
    free(chosen);
}

static void add_details(text *out, const report *told, fault kind) {
    if (kind == SILENT) {
        text_add(out, " is stopped, or cut off");
    } else if (kind == UNSTARTED) {
        text_add(out, " has a stream that has not reached ");
        mismatch_add_call(out, &told->pending);
    } else if (kind == BEHIND) {
        text_add(out, " is still in ");
        mismatch_add_call(out, &told->pending);
    } else if (kind == IDLE) {
        text_add(out, " has not launched a graph that holds it, or has done its part");
    } else if (told->flags & REPORT_HAS_LAST) {
        text_add(out, " last called ");
        mismatch_add_call(out, &told->last);
    } else {
        text_add(out, " has made no call yet");
    }
    if (told->flags & REPORT_HAS_ELSEWHERE) {
        text_add(out, ", and is blocked in ");
        mismatch_add_call(out, &told->elsewhere);
        text_add(out, " of another communicator: use communicators in the same order everywhere");
    }
}

bool blame_from_census(const watch *self, text *out) {
    static const char *const charges[] = {[SILENT] = "did not answer",
                                          [ABSENT] = "never made the call",
                                          [UNSTARTED] = "did not start the call",
                                          [BEHIND] = "did not get that far",
                                          [IDLE] = "had no call running"};
    fault kind = BLAMELESS;
    int first = 0, count = 0;
    for (int rank = 0; rank < self->job->size; rank++) {
        fault found = fault_of(self, rank);
        if (found < kind) {
            kind = found;
            first = rank;
            count = 0;
        }
        count += found == kind;
    }
    if (kind == BLAMELESS)
        return false;
    add_culprits(self, out, kind, first, count);
    text_add(out, " %s; %s", charges[kind],
             count == 1 ? "it" : job_rank_name(self->job, first).chars);
    add_details(out, &self->census.reports[first], kind);
    return true;
}

void blame_from_here(const watch *self, text *out) {
    int peer = self->stall.sample.waiting_for;
    int64_t unattended = loop_now() - self->looked_at;
    if (peer < 0 || unattended > MAX(STALL, (loop_now() - self->stall.since) / 2)) {
        text_add(out, "every rank has made the call, but it does not advance on %s",
                 job_rank_name(self->job, self->job->rank).chars);
        return;
    }
    text_add(out, "%s is awaited, and nothing comes from it", job_rank_name(self->job, peer).chars);
    overlay_explain(self->job->overlay, self->job->origins[peer], out);
}
