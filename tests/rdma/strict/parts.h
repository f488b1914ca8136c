/* What the files of the stand-in share. One lock guards all of it. */
#ifndef ALLFOLD_TESTS_RDMA_STRICT_PARTS_H
#define ALLFOLD_TESTS_RDMA_STRICT_PARTS_H

#include <netinet/in.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/util.h"
#include "strict.h"

#pragma GCC visibility push(hidden)

/* The parameters of the methods are libfabric's. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

extern pthread_mutex_t strict_lock;

static inline void unlock_at_end(const int *held) {
    pthread_mutex_unlock(&strict_lock);
}

#define LOCKED                                                                                     \
    __attribute__((cleanup(unlock_at_end), unused)) int held_ = pthread_mutex_lock(&strict_lock)

_Noreturn void violation(const char *rule);
#define DEMAND(condition, rule) ((condition) ? (void)0 : violation(rule))

void *zeroed(size_t bytes);
bool one_in(long many);
uint64_t random_below(uint64_t end);

/* It lies over a sockaddr_in. */
typedef struct address {
    uint16_t family, id;
    uint8_t host[4];
    int32_t pid, nic;
} address;

/* The start of every object. It cannot be closed while others use it. */
typedef struct object {
    union {
        struct fid fid;
        struct fid_fabric fabric;
        struct fid_domain domain;
        struct fid_av av;
        struct fid_cq cq;
        struct fid_eq eq;
        struct fid_mr mr;
        struct fid_ep ep;
        struct fid_pep pep;
    };
    struct object *parent;
    int users, nic;
} object;

void *object_make(size_t bytes, size_t kind, struct fi_ops *methods, void *parent, void *context);
int object_free(object *self);

enum { CM_DATA_BYTES = 56 };

/* Of a completion queue, or of an event queue. */
typedef struct event {
    struct fi_cq_err_entry entry;
    uint32_t kind;
    fid_t fid;
    struct fi_info *info;
    char data[CM_DATA_BYTES];
    TAILQ_ENTRY(event) link;
} event;

typedef struct queue {
    object base;
    TAILQ_HEAD(, event) events;
    size_t count, room, entry_bytes;
    int fd; /* it is readable only if an event has come since fi_trywait */
    bool is_armed;
} queue;

typedef struct table {
    object base;
    address entries[1024];
    size_t count;
} table;

typedef struct region {
    object base;
    char *start;
    size_t bytes;
    uint64_t access, key;
    int slot; /* of io_uring's buffers, or -1 */
    int bound_to;
    bool is_enabled, is_device;
    LIST_ENTRY(region) link;
} region;

/* A posted operation. */
typedef struct work {
    uint64_t number, flags;
    void *context;
    region *memory;
    char *start;
    size_t bytes;
    int file; /* its data, on the way */
    bool is_silent, is_launched;
    address to;
    struct fi_rma_iov remote;
    uint64_t data;
    TAILQ_ENTRY(work) link;
} work;

typedef TAILQ_HEAD(work_list, work) work_list;

typedef struct endpoint {
    object base;
    address name, peer;
    struct fi_info *info;
    queue *sends_to, *receives_to, *events;
    table *peers;
    work_list sends, receives;
    size_t send_count, receive_count;
    bool is_selective, is_enabled, is_connected, is_down;
    LIST_ENTRY(endpoint) link;
} endpoint;

typedef enum packet_kind { TRANSFER, ANSWER, CONNECT, ACCEPT, REJECT, SHUTDOWN } packet_kind;

typedef struct packet {
    packet_kind kind;
    int error, file;
    address from, to;
    uint64_t number, flags, data;
    struct fi_rma_iov remote;
    char cm_data[CM_DATA_BYTES];
    bool is_answered;
    TAILQ_ENTRY(packet) link;
} packet;

/* ---- queues.c ---- */

int cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq, void *context);
int eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **eq, void *context);
int try_wait(struct fid_fabric *fabric, struct fid **fids, int count);
void queue_add(queue *self, event added);
void queue_forget(queue *self, fid_t closed);

/* ---- regions.c ---- */

extern struct fi_ops_mr region_methods;
region *region_for_local(const endpoint *user, void *desc, const struct iovec *range, uint64_t use);
/* NULL if the peer has no right to it. */
region *region_for_remote(const endpoint *at, const struct fi_rma_iov *range, uint64_t use,
                          char **start);
/* Between a file and the pages that were registered. `self` may be NULL. */
void region_copy(const region *self, char *start, size_t bytes, int file, bool to_file);

/* ---- endpoints.c ---- */

extern LIST_HEAD(endpoint_list, endpoint) endpoints;
int endpoint_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
                  void *context);
int listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **pep,
                  void *context);
endpoint *endpoint_find(const address *name);
void endpoint_hear(const packet *news);

/* ---- posting.c ---- */

extern struct fi_ops_msg message_methods;
extern struct fi_ops_rma rma_methods;
/* Frees it. Without `result`, the user is not told. */
void work_end(endpoint *of, work *done, const struct fi_cq_err_entry *result);
void endpoint_flush(endpoint *self, bool tells);

/* ---- nic.c ---- */

/* The thread runs while a fabric is open. These two take the lock themselves. */
void nic_start(void);
void nic_stop(void);
void nic_wake(void);
void nic_send(packet sent);

#pragma GCC visibility pop

#endif
