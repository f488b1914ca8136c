/* What the mirror's files share. An errand is one turn's work for the engine: the stream copies its
 * input to the mirror and says so, waits until the engine has done, and copies its output back.
 *
 * A rank's turns run one after another, so all errands use the same memory. */
#ifndef ALLFOLD_EXEC_GPU_MIRROR_ERRAND_H
#define ALLFOLD_EXEC_GPU_MIRROR_ERRAND_H

#include "exec/gpu/mirror/mirror.h"

typedef struct mirror mirror;

/* The engine has a queue for each kind. After a failure one may overtake the other, so each has its
 * own counters. */
typedef enum errand_kind { ERRAND_TASK, ERRAND_MAIL, ERRAND_KINDS } errand_kind;

typedef struct errand {
    union {
        queued_task task;
        queued_mail mail;
    };
    errand_kind kind;
    mirror *keeper;
    uint32_t serial;
    char *memory;
    cuda_address address; /* of the same */
    void *tables;         /* freed with the errand */
    struct errand *next;
    message messages[];
} errand;

/* Inside a turn: whether a buffer needs a copy in the mirror. Pinned memory does not, since the
 * engine reaches it; and the driver would make the caller wait for a copy from host to host. */
bool errand_needs_copy(const void *buffer);

/* Inside a turn: an errand that has `bytes` of the mirror, and room for `messages`. Fill in its
 * task or its mail, but for the hooks, and start it. */
allfold_status errand_create(gpu *owner, const turn *now, errand_kind kind, size_t bytes,
                             int messages, errand **made);

/* Hands it to the engine, or frees it. Nothing runs until errand_release. */
allfold_status errand_start(errand *self);
void errand_free(errand *self);

/* On the stream: the input has been copied. */
void errand_release(const errand *self, batch *ops);

/* On the stream: waits for the newest errand of that kind, which it returns. */
const errand *errand_await(const gpu *owner, errand_kind kind, batch *ops);

#endif
