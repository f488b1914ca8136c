/* The frames of the control plane. Structs travel as they lie, and have no padding. */
#ifndef ALLFOLD_CONTROL_PROTOCOL_H
#define ALLFOLD_CONTROL_PROTOCOL_H

#include "base/status.h"
#include "control/channel.h"
#include "control/connect/locator.h"
#include "control/job.h"
#include "topology/member.h"

/* Grows with every change to what travels. The handshake, FRAME_FAILURE, and an application up to
 * `reproducible` never change, so that any two versions can tell each other that they differ. */
enum { PROTOCOL_VERSION = 11 };

enum {
    LIBRARY_VERSION =
        ALLFOLD_VERSION_MAJOR << 20 | ALLFOLD_VERSION_MINOR << 10 | ALLFOLD_VERSION_PATCH
};

/* Of every frame but the table. */
enum { LONGEST_FRAME = 8192 };

typedef enum frame_type {
    /* The handshake. */
    FRAME_CHALLENGE = 0x646c6661, /* "afld": no other service starts like this */
    FRAME_HELLO = 1,
    FRAME_ACCEPT = 2,
    FRAME_DECLINE = 3,
    FRAME_DENY = 4,
    /* At any time after it: a status and its text. */
    FRAME_FAILURE = 5,
    /* With the rendezvous, and with the ranks that relay its word. */
    FRAME_WELCOME,
    FRAME_ENTRY,    /* from a rank: its row of the table */
    FRAME_SEAT,     /* the answer: where it is to wait */
    FRAME_SEATED,   /* from a rank: a relay has taken it in */
    FRAME_STRANDED, /* from a rank: why none has, in the form of a failure */
    FRAME_ASK,      /* from a rank: who is missing? */
    FRAME_MISSING,  /* the answer, in the form of a failure */
    FRAME_EXPIRED,  /* from a rank: its time is up */
    FRAME_TABLE,    /* see table.h */
    /* Between neighbours. */
    FRAME_BEAT,
    FRAME_NEWS, /* an envelope and frames of news */
    FRAME_PART, /* this connection ends for good; answered in kind */
    /* News. */
    FRAME_SILENCE,
    FRAME_JOIN,   /* the sender is in this job: whether it has all answers to its roll calls */
    FRAME_JOINED, /* the same in reply */
    FRAME_ANSWER, /* to a roll call */
    FRAME_PROBE,  /* the signature of a stalled call */
    FRAME_REPORT,
    FRAME_GOODBYE,
    FRAME_MEMORY_POLL,
    FRAME_HOLDUP, /* the rank for which a roll call waits */
    FRAME_BALLOT,
    FRAME_LAST_BALLOT, /* of a rank that has left the job, in reply; empty if it had none */
    /* News of the overlay: see inquiry.h. */
    FRAME_INQUIRY,
    FRAME_REPLY,
    /* In a reply: see snapshot.h. */
    FRAME_SNAPSHOT,
    FRAME_PRESENCE,
    /* To a newcomer: see door.h. */
    FRAME_SUMMONS,
    FRAME_ADMITTED,
    /* News of the overlay: see health.h. */
    FRAME_HEALTH,
    FRAME_PID_SPACE, /* to a neighbour on the same machine: process_pid_space */
    FRAME_ACCORD,    /* news: see accord.h */
} frame_type;

typedef struct envelope {
    uint64_t job; /* its name, or 0 for news of the overlay */
    int32_t from; /* the sender's rank in it */
    uint32_t spare;
} envelope;

/* The hello of a rank to the rendezvous: who it is, and what all must agree on. */
typedef struct application {
    uint32_t protocol, library;
    int32_t rank, size, pid;
    char host[64];
    uint16_t reproducible, optimises;
    uint64_t rules;
    char algo[128]; /* as it was typed, for messages */
    uint64_t on_failure;
} application;

typedef struct table_entry {
    member member;
    locator locator;
    int64_t heartbeat_timeout;
} table_entry;

typedef struct welcome {
    address reached; /* where the rank has reached the rendezvous */
    uint64_t name;   /* of the job */
    uint8_t nonce[24];
} welcome;

/* The hello of a rank to a relay. Its length tells it from a greeting. */
typedef struct identity {
    int32_t rank, pid;
    char host[64];
} identity;

enum { RELAYS = 2 };

typedef struct seating {
    int32_t seat, spare;
    struct {
        identity who;
        locator row;
    } relays[RELAYS];
} seating;

/* The hello of one rank to another. */
typedef struct greeting {
    int32_t from, to;
    uint8_t purpose;
    uint8_t is_suspect; /* of a knock: the connection that it wants replaced has fallen silent */
    uint8_t path;
    uint8_t on_rail; /* 1 + the rail, by whose NIC the answer should leave; or 0 */
    /* From the higher rank, that of this connection. From the lower one, which only knocks, the
     * one that it wants replaced. */
    uint32_t generation;
    int32_t third; /* see detour.h; else -1 */
} greeting;

enum { PURPOSE_CONTROL, PURPOSE_DATA, PURPOSE_SHARES, PURPOSE_FERRY, PURPOSE_ONWARD };

/* Ends a string from the wire inside its array, and replaces control characters. */
void protocol_clean(char *string, size_t size);

/* How many bytes of a failure travel. */
size_t protocol_failure_bytes(const failure *sent);

frame protocol_failure_frame(frame_type type, const failure *sent);
void protocol_send_failure(channel *line, frame_type type, const failure *sent);
bool protocol_read_failure(const frame *got, failure *read);

rank_name protocol_name(int rank, const char *host, int pid);

identity protocol_identity(int rank, const member *of);
rank_name protocol_identify(identity who);

#endif
