/* Finds the minority among the calls of a census, and words the difference. */
#include <stdlib.h>

#include "algorithms/table.h"
#include "base/util.h"
#include "control/watch/watch_state.h"

/* More forms of one call than this are counted together, and fewer are shown. */
enum { MOST_FORMS = 16, MOST_SHOWN = 4 };

typedef struct form {
    const signature *call;
    int first_rank, count;
} form;

typedef struct tally {
    form forms[MOST_FORMS]; /* in the order of their first ranks */
    int count;
    const form *usual;
} tally;

static bool differ_in_memory(const signature *a, const signature *b) {
    return a->memory != b->memory && a->memory != ALLFOLD_MEMORY_AUTO &&
           b->memory != ALLFOLD_MEMORY_AUTO;
}

bool mismatch_between(const signature *a, const signature *b) {
    signature other = *b;
    other.memory = a->memory;
    return !(a->refused && b->refused) && (differ_in_memory(a, b) || !signature_equal(a, &other));
}

static const signature *call_of(const watch *self, int rank) {
    const report *told = &self->census.reports[rank];
    return told->flags & REPORT_HAS_CALL ? &told->call : NULL;
}

/* In a tie a refused call is at fault, and otherwise the form without the lowest rank. */
static void count_forms(const watch *self, tally *out) {
    out->count = 0;
    for (int rank = 0; rank < self->job->size; rank++) {
        const signature *call = call_of(self, rank);
        int i = 0;
        while (call && i < out->count && mismatch_between(out->forms[i].call, call))
            i++;
        if (!call || i == MOST_FORMS)
            continue;
        if (i == out->count)
            out->forms[out->count++] = (form){call, rank, 0};
        out->forms[i].count++;
    }
    out->usual = out->forms;
    for (const form *each = out->forms + 1; each < out->forms + out->count; each++)
        if (each->count + out->usual->call->refused > out->usual->count)
            out->usual = each;
}

bool mismatch_lies_earlier(const watch *self, uint32_t *earlier) {
    uint32_t seen[TRAIL_LENGTH] = {0};
    int furthest = -1;
    for (int rank = 0; rank < self->job->size; rank++) {
        const uint32_t *trail = self->census.reports[rank].trail;
        for (int i = furthest + 1; i < TRAIL_LENGTH; i++) {
            if (trail[i] && seen[i] && trail[i] != seen[i])
                furthest = i;
            seen[i] = seen[i] ? seen[i] : trail[i];
        }
    }
    if (furthest >= 0)
        *earlier = self->census.sequence - (1U << furthest);
    return furthest >= 0;
}

int mismatch_majority(const watch *self) {
    tally found;
    count_forms(self, &found);
    return found.count > 1 ? found.usual->count : 0;
}

/* Values come from the wire, or from a call that was refused for them. */
static const char *known(const char *name) {
    return name ? name : "unknown";
}

void mismatch_add_title(text *out, const signature *call) {
    text_add(out, "%s #%u", known(collective_name(call->collective)),
             watch_call_number(call->sequence));
}

/* NULL for a call that the program gave no data. */
static const collective_row *row_of(const signature *call) {
    bool has_data = call->collective != ALLFOLD_BARRIER && call->collective < COLLECTIVE_COUNT;
    return has_data ? &collective_rows[call->collective] : NULL;
}

static void add_data(text *out, const signature *call) {
    counting counts = row_of(call)->counts;
    if (counts != COUNTS_PRIVATE)
        text_add(out, "%llu x ", (unsigned long long)call->count);
    text_add(out, "%s%s", known(allfold_dtype_name((allfold_dtype)call->dtype)),
             counts == COUNTS_SHARED ? " in all" : "");
}

void mismatch_add_call(text *out, const signature *call) {
    mismatch_add_title(out, call);
    if (call->refused) {
        text_add(out, " (refused)");
    } else if (row_of(call)) {
        text_add(out, " (");
        add_data(out, call);
        text_add(out, ")");
    }
}

/* Marks with a value other than 0 the fields in which forms of one collective differ. The digest is
 * marked only where nothing else tells two forms apart. */
static signature find_differences(const tally *found) {
    signature differs = {0};
    for (const form *x = found->forms; x < found->forms + found->count; x++) {
        for (const form *y = found->forms; y < x; y++) {
            signature a = *x->call, b = *y->call;
            differs.collective |= a.collective != b.collective;
            differs.refused |= a.refused != b.refused;
            if (a.collective != b.collective || a.refused || b.refused)
                continue;
            differs.count |= a.count != b.count || a.dtype != b.dtype;
            differs.op |= a.op != b.op;
            differs.root |= a.root != b.root;
            differs.memory |= differ_in_memory(&a, &b);
            differs.algorithm |= a.algorithm != b.algorithm;
            differs.epoch |= a.epoch != b.epoch;
            a.digest = b.digest;
            differs.digest |= !mismatch_between(&a, &b);
        }
    }
    return differs;
}

static void add_options(text *out, const signature *call, const signature *differs) {
    const collective_row *row = row_of(call);
    if (differs->op && row && row->reduces)
        text_add(out, " with %s",
                 call->op == SIGNATURE_USERS ? "a user's operation"
                                             : known(allfold_op_name((allfold_op)call->op)));
    if (differs->root && row && collective_is_rooted(row))
        text_add(out, " with root %d", call->root);
    if (differs->memory)
        text_add(out, " in %s memory", call->memory == ALLFOLD_HOST ? "host" : "CUDA");
    if (differs->algorithm && call->algorithm == ALGORITHM_AUTO)
        text_add(out, " naming no algorithm");
    else if (differs->algorithm && call->algorithm >= ALGORITHM_COUNT)
        text_add(out, " naming a user's algorithm");
    else if (differs->algorithm)
        text_add(out, " naming the algorithm %s", algorithm_rows[call->algorithm]->name);
    if (differs->epoch)
        text_add(out, " in epoch %u", call->epoch);
}

static void add_form(text *out, const signature *call, const signature *differs) {
    signature root_alone = {.root = 1};
    if (signature_equal(differs, &root_alone)) {
        text_add(out, " passed root %d", call->root);
        return;
    }
    if (differs->collective || !row_of(call))
        text_add(out, " called %s%s", known(collective_name(call->collective)),
                 row_of(call) ? " on " : "");
    else
        text_add(out, " passed ");
    if (row_of(call))
        add_data(out, call);
    if (call->refused)
        text_add(out, " in a call that was refused");
    else
        add_options(out, call, differs);
}

static bool are_earlier_calls_known(const watch *self) {
    for (int rank = 0; rank < self->job->size; rank++)
        if (call_of(self, rank) && !self->census.reports[rank].trail[0])
            return self->census.sequence == WATCH_FIRST_SEQUENCE;
    return true;
}

/* A digest does not tell which of its arguments differs, so all that the call can have are listed.
 */
static void add_hidden(const watch *self, text *out, const signature *call) {
    const collective_row *row = row_of(call);
    const char *causes[5];
    int count = 0;
    if (row && row->counts == COUNTS_SHARED)
        causes[count++] = "in the counts of the blocks";
    if (call->op == SIGNATURE_USERS)
        causes[count++] = "in which user's operation they pass";
    if (row && row->reduces)
        causes[count++] = "in the scale factor";
    if (call->algorithm != ALGORITHM_AUTO)
        causes[count++] = "in the algorithm that they name";
    if (count == 0 || !are_earlier_calls_known(self))
        causes[count++] = "in an earlier call";
    for (int i = 0; i < count; i++)
        text_add(out, "%s%s", i == 0 ? "; they differ " : i < count - 1 ? ", " : " or ", causes[i]);
}

static void add_ranks(const watch *self, text *out, const form *group, bool in_full) {
    int size = self->job->size;
    bool *chosen = group->count == 1 && in_full ? NULL : calloc(size, sizeof *chosen);
    if (!chosen) {
        text_add(out, "%s", job_rank_name(self->job, group->first_rank).chars);
        return;
    }
    for (int rank = 0; rank < size; rank++)
        chosen[rank] = call_of(self, rank) && !mismatch_between(call_of(self, rank), group->call);
    text_add_ranks(out, chosen, size);
    free(chosen);
}

void mismatch_describe(const watch *self, text *out) {
    tally found;
    count_forms(self, &found);
    if (found.count == 0)
        return;
    signature differs = find_differences(&found);
    mismatch_add_title(out, found.usual->call);
    text_add(out, ": ");
    int shown = 1;
    for (const form *each = found.forms; each < found.forms + found.count; each++) {
        if (each == found.usual || shown++ >= MOST_SHOWN)
            continue;
        add_ranks(self, out, each, true);
        add_form(out, each->call, &differs);
        text_add(out, ", ");
    }
    add_ranks(self, out, found.usual, false);
    add_form(out, found.usual->call, &differs);
    if (found.count > MOST_SHOWN)
        text_add(out, ", and others differ in yet other ways");
    if (differs.digest)
        add_hidden(self, out, found.usual->call);
    if (differs.memory)
        text_add(out, "; ranks may mix host and CUDA memory only if they did in the communicator's "
                      "first collective on CUDA memory");
}
