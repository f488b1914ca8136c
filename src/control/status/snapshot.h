/* What `allfold status` reads at a rank's window. Structs travel as they lie, and have no padding.
 *
 * To connect is to ask. The rank sends FRAME_PANE, a FRAME_NAMES for every so many ranks, and then
 * FRAME_SNAPSHOT and FRAME_PRESENCE as they come in from the job. It reads nothing. */
#ifndef ALLFOLD_CONTROL_STATUS_SNAPSHOT_H
#define ALLFOLD_CONTROL_STATUS_SNAPSHOT_H

#include "base/text.h"
#include "control/protocol.h"

/* A window's abstract name goes on with the user id, the job's name, the rank, the size, the
 * process id and a random number: each in hexadecimal, after a dash. */
#define WINDOW_PREFIX "allfold-status"

/* How long a visitor may stay. */
#define WINDOW_PATIENCE (60 * SECOND)

/* FRAME_PANE has the PROTOCOL_VERSION. These two never change, so that any command can tell. */
enum { FRAME_PANE = 0x656e6170, FRAME_NAMES /* identities */ };

/* In rising order of how much is known. */
typedef enum presence_kind {
    PRESENCE_SILENT,
    PRESENCE_STOPPED,
    PRESENCE_DEAD,
    PRESENCE_LEFT,
    PRESENCE_ANSWERED, /* follows the rank's snapshots */
} presence_kind;

typedef struct presence {
    int32_t origin;
    uint32_t kind;
    uint32_t untold; /* communicators for which it has sent no snapshot */
} presence;

typedef enum stance {
    STANCE_OUTSIDE, /* of any call */
    STANCE_RUNNING,
    STANCE_WAITING,   /* in a call that made no progress between two samples */
    STANCE_QUEUED,    /* the call has not started, as when its stream has not reached it */
    STANCE_MESSAGING, /* a send or a receive makes no progress */
    STANCE_FAILED,
    STANCE_LEFT,
    STANCE_COUNT
} stance;

enum { MOST_AWAITED = 4, FOLLOWERS = 8 };

/* One rank in one communicator. After a failed one comes the text of the error. */
typedef struct snapshot {
    uint64_t job;
    int32_t origin, rank, size;
    uint8_t stance;
    uint8_t is_derived;
    uint8_t has_last, has_pending;
    int64_t lasted; /* since it entered or left the call, or began to wait for the message */
    signature last, pending;
    int32_t awaited[MOST_AWAITED]; /* origins, or -1 */
    uint16_t followers[FOLLOWERS]; /* origins of the next ranks, which may be unable to tell */
} snapshot;

/* Adds such as "allreduce #812 (512 x f32)". The collective's name ends at the first space. */
void allfold_private_call_tell(text *out, const signature *call);

#endif
