/* Finds the stragglers: ranks that hold others up, and wait for nobody themselves. The rank that a
 * call waits for is seldom one, since it mostly waits for another in turn. */
#include <inttypes.h>

#include "base/util.h"
#include "cli/status/status.h"

static bool waits_in_call(const seat_view *seat) {
    return seat->is_told && seat->said.stance == STANCE_WAITING && seat->said.has_pending;
}

static bool waits_for_message(const seat_view *seat) {
    return seat->is_told && seat->said.stance == STANCE_MESSAGING;
}

static const signature *find_front(const comm_view *comm) {
    const signature *front = NULL;
    for (const seat_view *each = comm->seats; each < comm->seats + comm->size; each++)
        if (waits_in_call(each) &&
            (!front || serial_before(each->said.pending.sequence, front->sequence)))
            front = &each->said.pending;
    return front;
}

static bool holds_up(const seat_view *seat, uint32_t front) {
    const snapshot *said = &seat->said;
    if (!seat->is_told || !view_call(seat))
        return true;
    if (!said->has_pending)
        return serial_before(said->last.sequence, front);
    return serial_before(said->pending.sequence, front) ||
           (said->pending.sequence == front && said->stance == STANCE_QUEUED);
}

static void judge_comm(job_view *view, comm_view *comm) {
    comm->front = find_front(comm);
    for (int rank = 0; rank < comm->size && comm->front; rank++)
        comm->holders += holds_up(&comm->seats[rank], comm->front->sequence);
    for (int rank = 0; rank < comm->size; rank++) {
        const seat_view *seat = &comm->seats[rank];
        if (seat->said.origin < 0)
            continue;
        rank_view *own = &view->ranks[seat->said.origin];
        own->waits |= waits_in_call(seat) || waits_for_message(seat);
        if (comm->front && holds_up(seat, comm->front->sequence) &&
            (!own->holds_up || comm->holders < own->holds_up->holders)) {
            own->is_awaited = true;
            own->holds_up = comm;
            own->holds_up_as = rank;
        }
        for (int i = 0; i < MOST_AWAITED && waits_for_message(seat); i++)
            if (seat->said.awaited[i] >= 0)
                view->ranks[seat->said.awaited[i]].is_awaited = true;
    }
}

void status_judge(job_view *view) {
    bool any_awaited = false, any_free = false;
    for (int i = 0; i < view->comm_count; i++)
        judge_comm(view, &view->comms[i]);
    for (const rank_view *each = view->ranks; each < view->ranks + view->size; each++) {
        any_awaited |= each->is_awaited;
        any_free |= each->is_awaited && !each->waits;
    }
    view->is_cycle = any_awaited && !any_free;
    for (rank_view *each = view->ranks; each < view->ranks + view->size; each++)
        each->is_straggler = each->is_awaited && (view->is_cycle || !each->waits);
}

text status_charge(const job_view *view, int origin) {
    static const char *const absences[] = {[PRESENCE_SILENT] = "does not answer",
                                           [PRESENCE_STOPPED] = "is stopped",
                                           [PRESENCE_DEAD] = "has died",
                                           [PRESENCE_LEFT] = "has left"};
    const rank_view *rank = &view->ranks[origin];
    const comm_view *comm = rank->holds_up;
    text out = {0};
    if (rank->presence != PRESENCE_ANSWERED) {
        text_add(&out, "%s", absences[rank->presence]);
        return out;
    }
    if (!comm) {
        text_add(&out, "is awaited by a send or a receive");
        return out;
    }
    const snapshot *said = &comm->seats[rank->holds_up_as].said;
    text_add(&out, !said->has_pending              ? "has not made "
                   : said->stance == STANCE_QUEUED ? "has not started "
                                                   : "is still in ");
    allfold_private_call_tell(&out, said->has_pending ? &said->pending : comm->front);
    if (comm->is_derived)
        text_add(&out, " in part %016" PRIx64, comm->name);
    return out;
}
