/* Device memory of the library's own, which other ranks of the host map. */
#include "transport/cuda/block.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/settings.h"
#include "base/util.h"
#include "cuda/chores.h"
#include "transport/cuda/deed.h"

/* Only a process that is stopped takes this long to hand over a descriptor. */
#define FETCH_PATIENCE (5 * SECOND)

enum { PEER_ACCESS_ALREADY_ENABLED = 704 };

typedef struct pass_contents {
    uint64_t name; /* random: by it, ranks of the owner's process find the block itself */
    deed deed;
} pass_contents;

_Static_assert(sizeof(pass_contents) <= sizeof(block_pass), "a pass has room");

/* Ranks of one process that map a block share its owner's. */
struct device_block {
    chore release;
    holding memory;
    uint32_t way;
    int users;
    pass_contents pass; /* zeros until it is issued */
    locker *locker;
    struct device_block *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static device_block *issued;

static void forget_in_child(void) {
    pthread_mutex_init(&lock, NULL);
    issued = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, forget_in_child);
}

static bool try_release(chore *release, bool in_context) {
    device_block *self = CONTAINER_OF(release, device_block, release);
    if (!quiet_enter())
        return false;
    holding_release(&self->memory, in_context);
    quiet_leave();
    free(self);
    return true;
}

static allfold_status keep_current(context_ref *context) {
    cuda_context current = NULL;
    TRY(cuda_check(cuda.context_current(&current), "find the current CUDA context"));
    return context_keep(current, context);
}

static allfold_status begin(device_block **made) {
    context_ref context;
    TRY(keep_current(&context));
    device_block *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory();
    self->release = (chore){.attempt = try_release, .context = context};
    self->users = 1;
    *made = self;
    return ALLFOLD_OK;
}

static allfold_status finish(device_block *self, allfold_status status, device_block **made) {
    if (status == ALLFOLD_OK) {
        *made = self;
        return ALLFOLD_OK;
    }
    failure cause;
    failure_keep(&cause, status);
    block_destroy(self);
    return failure_raise(&cause);
}

allfold_status block_create(size_t bytes, uint32_t way, device_block **made) {
    device_block *self = NULL;
    TRY(begin(&self));
    self->way = way;
    holding_kind kind = way == ALLOW_CUDA_VMM ? HOLDING_VMM : HOLDING_PLAIN;
    return finish(self, holding_allocate(kind, bytes, &self->memory), made);
}

static allfold_status issue(device_block *self) {
    pass_contents pass = {0};
    share_piece whole = {.start = self->memory.range.start, .bytes = self->memory.range.bytes};
    TRY(auth_random(&pass.name, sizeof pass.name));
    pass.name |= 1;
    if (self->way)
        TRY(deed_issue(self->way, &whole, 1, &pass.deed, &self->locker));
    self->pass = pass;
    pthread_mutex_lock(&lock);
    self->next = issued;
    issued = self;
    pthread_mutex_unlock(&lock);
    return ALLFOLD_OK;
}

allfold_status block_issue_pass(device_block *self, block_pass *pass) {
    if (!self->pass.name)
        TRY(issue(self));
    *pass = (block_pass){{0}};
    memcpy(pass, &self->pass, sizeof self->pass);
    return ALLFOLD_OK;
}

static device_block *join(uint64_t name) {
    pthread_mutex_lock(&lock);
    device_block *found = issued;
    while (found && found->pass.name != name)
        found = found->next;
    if (found)
        found->users++;
    pthread_mutex_unlock(&lock);
    return found;
}

/* Peer access is enabled even for VMM memory, since the ranks use each other's buffers too. */
static allfold_status reach(const device_block *self) {
    const char *action = "reach the memory of another CUDA context of this process";
    context_ref current;
    TRY(keep_current(&current));
    if (current.id == self->release.context.id)
        return ALLFOLD_OK;
    cuda_result result = cuda.enable_peer(self->release.context.handle, 0);
    TRY(cuda_check(result == PEER_ACCESS_ALREADY_ENABLED ? CUDA_OK : result, action));
    if (self->memory.kind != HOLDING_VMM)
        return ALLFOLD_OK;
    return cuda_check(vmm_allow(&self->memory.range), action);
}

allfold_status block_map(const block_pass *pass, device_block **mapped) {
    pass_contents contents;
    memcpy(&contents, pass, sizeof contents);
    device_block *self = join(contents.name);
    if (self)
        return finish(self, reach(self), mapped);
    if (!contents.deed.way)
        return error_set(ALLFOLD_ERR_CUDA,
                         "cannot map device memory that is gone, or private to another process");
    TRY(begin(&self));
    return finish(self, deed_open(&contents.deed, FETCH_PATIENCE, &self->memory), mapped);
}

cuda_address block_address(const device_block *self) {
    return self->memory.range.start;
}

void block_destroy(device_block *self) {
    if (!self)
        return;
    pthread_mutex_lock(&lock);
    bool is_last = --self->users == 0;
    for (device_block **link = &issued; is_last && *link; link = &(*link)->next)
        if (*link == self) {
            *link = self->next;
            break;
        }
    pthread_mutex_unlock(&lock);
    if (!is_last)
        return;
    locker_destroy(self->locker);
    if (self->memory.range.start)
        chores_add(&self->release);
    else
        free(self);
}
