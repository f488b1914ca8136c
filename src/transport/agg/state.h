/* The inside of a client, for the files of this folder.
 *
 * Three threads meet here: whichever drives the executor, the control thread, and the stand-in's.
 * The client's lock guards all that is not said to be another's. It is taken inside the control
 * lock, and is never held around a call to a branch. */
#ifndef ALLFOLD_TRANSPORT_AGG_STATE_H
#define ALLFOLD_TRANSPORT_AGG_STATE_H

#include "control/connect/handshake.h"
#include "control/vote/accord.h"
#include "plan/service.h"
#include "topology/squads.h"
#include "transport/agg/client.h"
#include "transport/agg/protocol.h"
#include "transport/hub.h"

typedef struct team team;
typedef struct standin standin;
typedef struct lookup lookup;

/* Of a fragment that the members combine among themselves. */
enum { NO_TREE = -1 };

/* Its data follows. */
typedef struct slot {
    _Alignas(CACHE_LINE) agg_header header;
    int tree;     /* of a fragment */
    bool is_full; /* of a result */
} slot;

static inline char *slot_data(slot *self) {
    return (char *)(self + 1);
}

/* A team's connection to one tree, once its group is ready. */
typedef struct line {
    team *team;
    int tree;
    int fd; /* -1 while there is none */
    agg_grant grant;
    bool is_draining;
    bool is_full; /* its socket */
    uint32_t unanswered;
    /* Out: a note, if one has been begun, and then the fragments of this tree. */
    agg_header note;
    size_t note_left, written;
    uint64_t next_out, told;
    /* In: a header, and then what follows it. */
    agg_header header;
    size_t received;
    char *body;
    uint64_t next_in;
    union {
        agg_grant grant;
        agg_reason reason;
    } word;
    /* For the control thread, which clears them. */
    bool has_heard, has_sent;
} line;

/* An attempt to get such a line. It is the control thread's. */
typedef struct knock {
    line *line;
    dial dial;
    channel *waiting; /* for the group to form */
    address to;
    agg_span scope;
    int referrals, next_address;
    bool has_ended; /* some attempt */
    int64_t due_at, pause;
    int64_t ready_at, heard_at, sent_at;
} knock;

typedef struct doorway {
    link_end end;
    team *team;
    service_port port;
} doorway;

/* This rank's part in a team. Fragments are numbered from 0, and
 * committed - 2 depth <= settled <= taken <= committed <= released + depth. */
struct team {
    agg_client *client;
    int number;
    uint64_t committed;
    uint64_t taken;    /* results below this have arrived */
    uint64_t released; /* and the executor is done with these */
    uint64_t settled;  /* all members have these, so their fragments need not be kept */
    uint64_t lined;    /* a fragment just below this went by a line that is still there */
    uint64_t stranded; /* those from `settled` up to here go to the stand-ins */
    bool is_over;      /* a member has left, and there has been no break since */
    /* The control thread's: `taken` as it last saw it, and when the stand-ins last had a chance. */
    uint64_t seen_taken;
    int64_t hopeful_at;
    char *fragments, *results;
    doorway doorways[SERVICE_PORTS_A_TEAM];
    line lines[AGG_MOST_TREES];
    knock knocks[AGG_MOST_TREES];
};

/* What holds from some call on. The latest comes first. */
typedef struct term {
    struct term *earlier;
    bool is_oldest; /* it holds for all calls before the next */
    uint32_t first_call;
    agg_offer offer;
    uint32_t trees; /* a bit for each that its fragments take; 0 after a break */
} term;

/* A root's name, and what that stands for. It is the control thread's. */
typedef struct root {
    char host[256];
    uint16_t port;
    address_list addresses;
    lookup *lookup; /* that is under way */
    int64_t looked_up_at;
} root;

struct agg_client {
    pthread_mutex_t lock;
    job *job;
    hub *hub;
    const settings *values;
    const logger *log;
    service_terms terms;
    squads squads;
    int rank, size;
    size_t slot_bytes;
    int tree_count, team_count;
    team *teams; /* those of which this rank is a member */
    const bell *ringer;
    bool is_asleep; /* the executor */
    bool has_news;  /* for it, since it last made progress */
    failure failure;
    standin *standin;

    term *latest;
    uint64_t calls;
    uint32_t used_trees;  /* that a term has named since the last break */
    uint32_t voted_trees; /* in the round that is under way */
    bool is_broken;       /* and the other ranks have yet to agree to that */
    text loss;            /* what this rank has seen of the cause, until it is logged */

    /* The control thread's. */
    accord_party party;
    loop_client watcher;
    bool is_watched, has_knocked, has_judged, has_voted, was_lost;
    uint32_t last_vote;
    int64_t patient_until; /* with its first attempts */
    text refusal;          /* why the last one failed */
    int64_t exiting_since; /* 0 until the process does */
    auth_digest key;
    outlet_list outlets; /* none unless ALLFOLD_AGG_IFNAME is set */
    root roots[AGG_MOST_TREES];
};

static inline team *agg_teams_end(const agg_client *self) {
    return self->teams + self->team_count;
}

/* For going through the lines of all teams. */
static inline int agg_count_lines(const agg_client *self) {
    return self->team_count * self->tree_count;
}

static inline line *agg_line(const agg_client *self, int index) {
    return &self->teams[index / self->tree_count].lines[index % self->tree_count];
}

static inline knock *agg_knock(const agg_client *self, int index) {
    return &self->teams[index / self->tree_count].knocks[index % self->tree_count];
}

static inline void agg_lock_client(agg_client *self) {
    pthread_mutex_lock(&self->lock);
}

static inline void agg_unlock_client(agg_client *self) {
    pthread_mutex_unlock(&self->lock);
}

static inline int64_t agg_setting(const agg_client *self, setting_id id) {
    return self->values->of[id].number;
}

/* For an attempt to get a line, which must end even if silence never does. */
static inline int64_t agg_patience(const agg_client *self) {
    return MIN(agg_setting(self, SETTING_AGG_TIMEOUT), HANDSHAKE_PATIENCE);
}

static inline int64_t agg_beat_interval(const agg_client *self) {
    return MIN(agg_setting(self, SETTING_AGG_CHECK_INTERVAL),
               agg_setting(self, SETTING_AGG_TIMEOUT) / 4);
}

/* Under the lock: the executor's links have changed. */
static inline void agg_wake(agg_client *self) {
    if (self->is_asleep && self->ringer)
        bell_ring(self->ringer);
    self->is_asleep = false;
    self->has_news = true;
}

static inline slot *team_fragment(const team *self, uint64_t number) {
    const agg_client *client = self->client;
    return (slot *)(self->fragments +
                    number % (2 * (uint64_t)client->terms.depth) * client->slot_bytes);
}

static inline slot *team_result(const team *self, uint64_t number) {
    const agg_client *client = self->client;
    return (slot *)(self->results + number % (uint64_t)client->terms.depth * client->slot_bytes);
}

/* ---- team.c, under the lock but for the first two ---- */

/* Close it after a failure too. */
allfold_status team_open(team *self, agg_client *client, int number);
void team_close(team *self);

/* Whether the header, which is not trusted, is that of a result which the team lacks. */
bool team_awaits(const team *self, const agg_header *result);

/* The data of such a result is in its slot. */
void team_take(team *self, const agg_header *result);
void team_settle(team *self, uint64_t mark);

/* ---- line.c, under the lock ---- */

void line_open(line *self, int fd, agg_grant grant);
void line_close(line *self);

/* Both return whether fragments or results have moved. They may close lines. */
bool line_push(line *self);
bool line_pull(line *self);

/* Sends a packet without a body, unless another is on its way out. */
void line_note(line *self, agg_kind kind);

/* ---- terms.c ---- */

/* Under the lock: the trees that the fragments of a call take. */
uint32_t terms_find_trees(const agg_client *self, uint32_t sequence);

/* Under the lock. Closes all lines, and leaves what they carried to the stand-ins. */
void terms_break(agg_client *self);

/* Under the lock. `why` is NULL if another member has seen the cause. */
void terms_lose_line(line *lost, const char *why);

/* Under the control lock: starts a vote if this rank has news for one. */
void terms_review(agg_client *self);
void terms_open(agg_client *self);
void terms_close(agg_client *self);

/* ---- knock.c, under the control lock but for the first ---- */

allfold_status knocks_open(agg_client *self);
void knocks_close(agg_client *self);

/* Gives up all attempts, and makes the next after a pause. */
void knocks_restart(agg_client *self);
void knock_tick(knock *self);

/* Such as "agg-a:29500". */
text knock_name(const agg_client *self, int tree);

/* ---- root.c, under the control lock but for the first ---- */

void root_open(root *self, const char *host, uint16_t port, int64_t family);
void root_close(root *self);

/* Has the name looked up again, if that was long ago, and takes an answer that has come. */
void root_refresh(root *self, int64_t family);

/* ---- start.c, tend.c and leave.c, under the control lock ---- */

void start_knocking(agg_client *self);

/* For whenever an attempt has ended. */
void start_review(agg_client *self);

void tend_lines(agg_client *self);
void tend_tick(loop_client *watcher);

/* A member of the team that has said goodbye, or -1. */
int leave_find_gone(const team *each);
bool leave_at_exit(loop_client *watcher);
void leave_at_destroy(agg_client *self);

/* ---- standin.c ---- */

/* Close it after a failure too. */
allfold_status standin_open(agg_client *client);
void standin_close(agg_client *client);

/* Under the lock: there may be work for it. */
void standin_rouse(agg_client *client);

#endif
