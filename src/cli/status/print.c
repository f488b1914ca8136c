/* A job's status for the terminal. Every rank goes by its number in the job. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"
#include "cli/status/status.h"

/* A communicator of more ranks than this has a row for each state, not for each rank. */
enum { MOST_APART = 16, MOST_QUIET_PARTS = 8, MOST_CHARGES = 8 };

enum { RANK, HOST, PID, STATE, TIME, CALL, AWAITED, COLUMNS };

typedef struct row {
    char cells[COLUMNS][192];
} row;

static void fill(row *self, int column, const char *content) {
    snprintf(self->cells[column], sizeof *self->cells, "%.191s", content);
}

/* Such as "0,1,4-9", or nothing. */
static text list_ranks(const bool *chosen, int size) {
    text worded = {0}, bare = {0};
    text_add_ranks(&worded, chosen, size);
    text_add(&bare, "%s", strchr(worded.chars, ' ') + 1);
    return bare;
}

/* Ranks that are on the move are sampled in different calls, which sets none of them apart. */
static bool is_settled(const seat_view *seat) {
    return view_call(seat) &&
           (seat->said.stance == STANCE_WAITING || seat->said.stance == STANCE_LEFT ||
            seat->said.lasted >= 200 * MILLISECOND);
}

static bool are_alike(const job_view *view, const seat_view *a, const seat_view *b) {
    if (strcmp(view_state(view, a), view_state(view, b)) != 0 || !view_call(a) != !view_call(b))
        return false;
    return (!is_settled(a) && !is_settled(b)) || signature_equal(view_call(a), view_call(b));
}

/* The ranks of one row. */
typedef struct group {
    const seat_view *first, *earliest;
    int count, unknown;
    bool has_hosts, has_calls; /* several */
    int64_t shortest, longest;
    bool *members, *awaited; /* by origin */
} group;

static void join(const job_view *view, group *self, const seat_view *seat) {
    const snapshot *said = &seat->said;
    const signature *call = view_call(seat), *earliest = view_call(self->earliest);
    self->count++;
    if (said->origin >= 0)
        self->members[said->origin] = true;
    else
        self->unknown++;
    self->has_hosts |= strcmp(view_rank(view, seat)->host, view_rank(view, self->first)->host) != 0;
    self->shortest = MIN(self->shortest, said->lasted);
    self->longest = MAX(self->longest, said->lasted);
    if (call && earliest && call->sequence != earliest->sequence) {
        self->has_calls = true;
        if (serial_before(call->sequence, earliest->sequence))
            self->earliest = seat;
    }
    for (int i = 0; i < MOST_AWAITED && seat->is_told; i++)
        if (said->awaited[i] >= 0)
            self->awaited[said->awaited[i]] = true;
}

static void word(const job_view *view, const group *self, row *out) {
    const rank_view *first = view_rank(view, self->first);
    text ranks = list_ranks(self->members, view->size), host = {0}, pid = {0}, time = {0},
         call = {0};
    if (self->unknown > 0)
        text_add(&ranks, "%s%d unknown", ranks.length ? " and " : "", self->unknown);
    text_add(&host, "%s%s", first->host[0] ? first->host : "?", self->has_hosts ? ",..." : "");
    if (first->pid > 0)
        text_add(&pid, "%d%s", first->pid, self->count > 1 ? ",..." : "");
    if (view_is_timed(self->first) && self->longest - self->shortest >= 200 * MILLISECOND)
        text_add(&time, "%.1f-", clock_seconds(self->shortest));
    if (view_is_timed(self->first))
        text_add(&time, "%.1f s", clock_seconds(self->longest));
    if (view_call(self->earliest)) {
        text_add(&call, self->earliest->said.has_pending ? "in " : "after ");
        allfold_private_call_tell(&call, view_call(self->earliest));
        text_add(&call, "%s", self->has_calls ? " or later" : "");
    } else if (self->first->is_told) {
        text_add(&call, "none yet");
    }
    fill(out, RANK, ranks.chars);
    fill(out, HOST, host.chars);
    fill(out, PID, pid.chars);
    fill(out, STATE, view_state(view, self->first));
    fill(out, TIME, time.chars);
    fill(out, CALL, call.chars);
    fill(out, AWAITED, list_ranks(self->awaited, view->size).chars);
}

/* Makes the row of rank `first` and of all later ones that are like it, and marks them `shown`. */
static void make_row(const job_view *view, const comm_view *comm, int first, bool *shown,
                     row *out) {
    const seat_view *seat = &comm->seats[first];
    bool *sets = status_allocate(2 * (size_t)view->size, sizeof *sets);
    group alike = {.first = seat,
                   .earliest = seat,
                   .shortest = seat->said.lasted,
                   .members = sets,
                   .awaited = sets + view->size};
    int end = comm->size > MOST_APART ? comm->size : first + 1;
    for (int rank = first; rank < end; rank++) {
        if (shown[rank] || !are_alike(view, seat, &comm->seats[rank]))
            continue;
        shown[rank] = true;
        join(view, &alike, &comm->seats[rank]);
    }
    word(view, &alike, out);
    free(sets);
}

static void print_rows(const row *rows, int count) {
    int widths[COLUMNS] = {0};
    for (int i = 0; i < count; i++)
        for (int column = 0; column < COLUMNS; column++)
            widths[column] = MAX(widths[column], (int)strlen(rows[i].cells[column]));
    for (int i = 0; i < count; i++) {
        int last = COLUMNS - 1;
        while (last > 0 && !rows[i].cells[last][0])
            last--;
        for (int column = 0; column <= last; column++)
            printf("  %-*s", column < last ? widths[column] : 0, rows[i].cells[column]);
        putchar('\n');
    }
}

static void print_table(const job_view *view, const comm_view *comm) {
    bool *shown = status_allocate(comm->size, sizeof *shown);
    row *rows = status_allocate(1, sizeof *rows);
    int count = 1;
    *rows = (row){{"rank", "host", "pid", "state", "for", "call", "waits for"}};
    for (int rank = 0; rank < comm->size; rank++) {
        if (shown[rank])
            continue;
        rows = status_grow(rows, count + 1, sizeof *rows);
        make_row(view, comm, rank, shown, &rows[count++]);
    }
    print_rows(rows, count);
    if (comm->error)
        printf("  error: %s\n", comm->error);
    free(rows);
    free(shown);
}

static bool is_quiet(const comm_view *comm) {
    for (const seat_view *each = comm->seats; each < comm->seats + comm->size; each++)
        if (each->said.stance == STANCE_WAITING || each->said.stance == STANCE_MESSAGING ||
            each->said.stance == STANCE_QUEUED)
            return false;
    return !comm->error;
}

static void print_part_title(const job_view *view, const comm_view *comm) {
    bool *members = status_allocate(view->size, sizeof *members);
    for (const seat_view *each = comm->seats; each < comm->seats + comm->size; each++)
        if (each->said.origin >= 0)
            members[each->said.origin] = true;
    printf("part %016" PRIx64 " of size %d, with %s", comm->name, comm->size,
           list_ranks(members, view->size).chars);
    free(members);
}

static void print_parts(const job_view *view) {
    const comm_view *end = view->comms + view->comm_count;
    int quiet = 0;
    for (const comm_view *each = view->comms + 1; each < end; each++) {
        if (is_quiet(each))
            continue;
        putchar('\n');
        print_part_title(view, each);
        puts(":");
        print_table(view, each);
    }
    for (const comm_view *each = view->comms + 1; each < end; each++) {
        if (!is_quiet(each) || quiet++ >= MOST_QUIET_PARTS)
            continue;
        if (quiet == 1)
            putchar('\n');
        print_part_title(view, each);
        puts(": no rank waits");
    }
    if (quiet > MOST_QUIET_PARTS)
        printf("and %d more parts in which no rank waits\n", quiet - MOST_QUIET_PARTS);
}

/* One line for rank `first` and all later stragglers with the same charge. */
static void print_charge(const job_view *view, int first, bool *shown) {
    const rank_view *rank = &view->ranks[first];
    bool *others = status_allocate(view->size, sizeof *others);
    text charge = status_charge(view, first);
    for (int origin = first + 1; origin < view->size; origin++) {
        others[origin] = view->ranks[origin].is_straggler &&
                         strcmp(status_charge(view, origin).chars, charge.chars) == 0;
        shown[origin] |= others[origin];
    }
    text rest = list_ranks(others, view->size);
    printf("straggler: rank %d (%s, pid %d) %s%s%s\n", first, rank->host, rank->pid, charge.chars,
           rest.length ? "; likewise " : "", rest.chars);
    free(others);
}

static void print_finding(const job_view *view) {
    bool *shown = status_allocate(view->size, sizeof *shown);
    bool any_waits = false, any_untold = false, all_answered = true;
    int charges = 0;
    for (int origin = 0; origin < view->size; origin++) {
        const rank_view *rank = &view->ranks[origin];
        any_waits |= rank->waits;
        any_untold |= rank->untold > 0;
        all_answered &= rank->presence >= PRESENCE_LEFT;
        if (rank->is_straggler && !shown[origin] && charges++ < MOST_CHARGES)
            print_charge(view, origin, shown);
    }
    free(shown);
    if (charges > MOST_CHARGES)
        printf("and %d more stragglers\n", charges - MOST_CHARGES);
    if (view->is_cycle)
        puts("Each of them waits too. If that lasts, the ranks wait for each other: check the "
             "order of their calls.");
    if (charges == 0 && any_waits)
        puts("no straggler: every rank has made the call. If the wait lasts, check the links to "
             "the ranks that are waited for.");
    else if (charges == 0)
        puts(all_answered ? "no straggler: no rank waits"
                          : "no straggler: of the ranks that answered, none waits");
    if (any_untold)
        puts("Some ranks have more communicators than they report; idle ones are left out first.");
}

void status_print(const job_view *view) {
    printf("job %016" PRIx64 " of %d ranks:\n", view->name, view->size);
    print_table(view, view->comms);
    print_parts(view);
    putchar('\n');
    print_finding(view);
}
