/* The frames of the control plane. Structs travel as they lie, and have no padding. */
#ifndef ALLFOLD_CONTROL_PROTOCOL_H
#define ALLFOLD_CONTROL_PROTOCOL_H

#include "base/status.h"
#include "control/channel.h"
#include "control/job.h"
#include "net/address.h"
#include "topology/member.h"

/* Grows with every change to what travels. The handshake, FRAME_FAILURE, and an application up to
 * `reproducible` never change, so that any two versions can tell each other that they differ. */
enum { PROTOCOL_VERSION = 3 };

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
    /* With the rendezvous. */
    FRAME_WELCOME, /* to a rank: the address at which it has reached the rendezvous */
    FRAME_ENTRY,   /* from a rank: its row of the table */
    FRAME_ASK,     /* from a rank: who is missing? */
    FRAME_MISSING, /* the answer, in the form of a failure */
    FRAME_EXPIRED, /* from a rank: its time is up */
    FRAME_TABLE,   /* a table_head and every rank's entry */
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
    FRAME_MUSTER,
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
    uint32_t reproducible;
    uint64_t rules;
    char algo[128]; /* as it was typed, for messages */
} application;

typedef struct table_entry {
    member member;
    address listener;
    uint64_t local_name; /* of its Unix listener */
    int64_t heartbeat_timeout;
} table_entry;

typedef struct table_head {
    uint64_t name;
    uint8_t nonce[24];
} table_head;

/* The hello of one rank to another. */
typedef struct greeting {
    int32_t from, to;
    uint32_t purpose;
    /* From the higher rank, that of this connection. From the lower one, which only knocks, the
     * one that it wants replaced. */
    uint32_t generation;
} greeting;

enum { PURPOSE_CONTROL, PURPOSE_DATA, PURPOSE_SHARES };

/* Ends a string from the wire inside its array, and replaces control characters. */
void protocol_clean(char *string, size_t size);

/* How many bytes of a failure travel. */
size_t protocol_failure_bytes(const failure *sent);

void protocol_send_failure(channel *line, frame_type type, const failure *sent);
bool protocol_read_failure(const frame *got, failure *read);

rank_name protocol_name(int rank, const char *host, int pid);

#endif
