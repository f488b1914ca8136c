/* Prints a trace in Chrome's trace event format, an event a line. */
#include "control/status/trace.h"

#include <inttypes.h>

#include "base/quote.h"
#include "base/util.h"

/* Whole microseconds: viewers read numbers as doubles, and rounding would make calls overlap. */
static int64_t microseconds(int64_t time) {
    return time / MICROSECOND;
}

/* A rank is a process, and each of its communicators a thread. Their numbers differ from those of
 * any other file of the job, so that the events of several files can be put together. */
static void begin_event(const trace *self, FILE *out, char phase) {
    uint32_t thread = (uint32_t)(hash_mix(self->communicator + (uint64_t)self->job_rank) >> 34);
    fprintf(out, "{\"ph\":\"%c\",\"pid\":%d,\"tid\":%" PRIu32 ",", phase, self->job_rank + 1,
            thread | 1U << 30);
}

static void print_name(const trace *self, FILE *out, const char *kind, const text *name) {
    begin_event(self, out, 'M');
    fprintf(out, "\"name\":\"%s\",\"args\":{\"name\":", kind);
    quote_json(out, name->chars);
    fputs("}}", out);
}

static void print_names(const trace *self, FILE *out) {
    text process = {0}, thread = {0};
    text_add(&process, "rank %d (%s, pid %d)", self->job_rank, self->process.name,
             self->process.pid);
    text_add(&thread, "communicator %016" PRIx64 ", rank %d of %d", self->communicator, self->rank,
             self->size);
    print_name(self, out, "process_name", &process);
    fputs(",\n", out);
    print_name(self, out, "thread_name", &thread);
}

/* Those of a refused call may be anything. */
static void print_arguments(const signature *call, FILE *out) {
    if (call->refused || call->collective == ALLFOLD_BARRIER || call->collective >= CALL_SPLIT)
        return;
    const collective_row *row = &collective_rows[call->collective];
    if (row->counts != COUNTS_PRIVATE)
        fprintf(out, ",\"count\":%" PRIu64, call->count);
    fprintf(out, ",\"type\":\"%s\"", allfold_dtype_name((allfold_dtype)call->dtype));
    if (row->reduces)
        fprintf(out, ",\"operation\":\"%s\"",
                call->op == SIGNATURE_USERS ? "user" : allfold_op_name((allfold_op)call->op));
    if (collective_is_rooted(row))
        fprintf(out, ",\"root\":%u", call->root);
}

static void print_call(const trace *self, const trace_call *each, FILE *out) {
    const signature *call = &each->call;
    const char *state = call->refused ? "refused" : each->has_ended ? "done" : "unfinished";
    const char *end = each->is_end_measured ? "measured" : each->has_ended ? "estimated" : "none";
    fputs(",\n", out);
    begin_event(self, out, 'X');
    fprintf(out, "\"cat\":\"call\",\"name\":\"%s\",\"ts\":%" PRId64 ",\"dur\":%" PRId64,
            collective_name(call->collective), microseconds(each->start),
            microseconds(each->end) - microseconds(each->start));
    fprintf(out, ",\"args\":{\"sequence\":%" PRIu32 ",\"state\":\"%s\"",
            watch_call_number(call->sequence), state);
    print_arguments(call, out);
    if (each->waiting_for >= 0)
        fprintf(out, ",\"waiting_for\":%d", each->waiting_for);
    fprintf(out, ",\"start\":\"%s\",\"end\":\"%s\"}}",
            each->is_start_measured ? "measured" : "estimated", end);
}

static void print_failure(const failure *told, FILE *out) {
    fprintf(out, "{\"status\":\"%s\",\"message\":", allfold_status_name(told->status));
    quote_json(out, told->text);
    fputc('}', out);
}

static void print_other_data(const trace *self, FILE *out) {
    fprintf(out, "{\"format\":\"allfold-trace\",\"version\":%d,\"time\":%" PRId64, TRACE_VERSION,
            microseconds(self->time));
    fprintf(out, ",\"communicator\":\"%016" PRIx64 "\",\"rank\":%d,\"size\":%d,\"job_rank\":%d",
            self->communicator, self->rank, self->size, self->job_rank);
    fprintf(out, ",\"pid\":%d,\"host\":", self->process.pid);
    quote_json(out, self->process.name);
    fputs(",\"failure\":", out);
    if (self->failure.status == ALLFOLD_OK)
        fputs("null", out);
    else
        print_failure(&self->failure, out);
    fputc('}', out);
}

void trace_print(const trace *self, FILE *out) {
    fputs("{\"traceEvents\":[\n", out);
    print_names(self, out);
    for (int i = 0; i < self->count; i++)
        print_call(self, &self->calls[i], out);
    if (self->failure.status != ALLFOLD_OK) {
        fputs(",\n", out);
        begin_event(self, out, 'i');
        fprintf(out, "\"s\":\"p\",\"cat\":\"failure\",\"name\":\"failure\",\"ts\":%" PRId64,
                microseconds(self->time));
        fputs(",\"args\":", out);
        print_failure(&self->failure, out);
        fputc('}', out);
    }
    fputs("\n],\n\"otherData\":", out);
    print_other_data(self, out);
    fputs("}\n", out);
}
