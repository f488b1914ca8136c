/* A job's status as JSON. */
#include <inttypes.h>

#include "cli/status/status.h"

static void report_name(json *out, uint64_t name) {
    text spelled = {0};
    text_add(&spelled, "%016" PRIx64, name);
    json_string(out, "id", spelled.chars);
}

static void report_if(json *out, const char *key, bool is_known, int value) {
    if (is_known)
        json_integer(out, key, (uint64_t)value);
    else
        json_string(out, key, NULL);
}

static void report_process(json *out, const rank_view *rank) {
    json_string(out, "host", rank->host[0] ? rank->host : NULL);
    report_if(out, "pid", rank->pid > 0, rank->pid);
}

static void report_call(json *out, const char *key, const signature *call) {
    text told = {0};
    if (!call) {
        json_string(out, key, NULL);
        return;
    }
    allfold_private_call_tell(&told, call);
    json_open(out, key, '{');
    json_integer(out, "number", watch_call_number(call->sequence));
    json_string(out, "text", told.chars);
    told.chars[strcspn(told.chars, " ")] = '\0';
    json_string(out, "collective", told.chars);
    json_close(out, '}');
}

static void report_seat(json *out, const job_view *view, const seat_view *seat, int rank) {
    const snapshot *said = &seat->said;
    json_open(out, NULL, '{');
    json_integer(out, "rank", (uint64_t)rank);
    report_if(out, "job_rank", said->origin >= 0, said->origin);
    report_process(out, view_rank(view, seat));
    json_string(out, "state", view_state(view, seat));
    if (view_is_timed(seat))
        json_number(out, "seconds", clock_seconds(said->lasted));
    else
        json_string(out, "seconds", NULL);
    report_call(out, "last_call", said->has_last ? &said->last : NULL);
    report_call(out, "in_call", said->has_pending ? &said->pending : NULL);
    json_open(out, "waits_for", '[');
    for (int i = 0; i < MOST_AWAITED && seat->is_told; i++)
        if (said->awaited[i] >= 0)
            json_integer(out, NULL, (uint64_t)said->awaited[i]);
    json_close(out, ']');
    json_close(out, '}');
}

static void report_comm(json *out, const job_view *view, const comm_view *comm) {
    json_open(out, NULL, '{');
    report_name(out, comm->name);
    json_integer(out, "size", (uint64_t)comm->size);
    json_string(out, "error", comm->error);
    json_open(out, "ranks", '[');
    for (int rank = 0; rank < comm->size; rank++)
        report_seat(out, view, &comm->seats[rank], rank);
    json_close(out, ']');
    json_close(out, '}');
}

void status_report(json *out, const job_view *view) {
    bool is_cut_short = false;
    json_open(out, NULL, '{');
    report_name(out, view->name);
    json_integer(out, "size", (uint64_t)view->size);
    json_open(out, "stragglers", '[');
    for (int origin = 0; origin < view->size; origin++) {
        is_cut_short |= view->ranks[origin].untold > 0;
        if (!view->ranks[origin].is_straggler)
            continue;
        json_open(out, NULL, '{');
        json_integer(out, "job_rank", (uint64_t)origin);
        report_process(out, &view->ranks[origin]);
        json_string(out, "reason", status_charge(view, origin).chars);
        json_close(out, '}');
    }
    json_close(out, ']');
    json_bool(out, "cycle", view->is_cycle);
    json_bool(out, "truncated", is_cut_short);
    json_open(out, "communicators", '[');
    for (int i = 0; i < view->comm_count; i++)
        report_comm(out, view, &view->comms[i]);
    json_close(out, ']');
    json_close(out, '}');
}
