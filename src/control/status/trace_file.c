/* Puts a trace in a file: whole, beside those of others, and without waiting for ever. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/thread.h"
#include "base/util.h"
#include "control/status/trace.h"

/* Less than ranks of a host wait for each other's verdicts. */
#define PATIENCE SECOND
#define LEAST_PATIENCE (100 * MILLISECOND)
#define WAITING_RARITY 10

enum { MOST_NAMES = 10000, SUFFIX_BYTES = 64 };

static allfold_status refuse(const text *name) {
    return error_system("cannot write the trace to %s", name->chars);
}

static bool write_file(const char *name, const char *content, size_t bytes) {
    /* Past this limit the kernel would send SIGXFSZ. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) {
        errno = EFBIG;
        return false;
    }
    int fd = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (fd < 0)
        return false;
    size_t done = 0;
    for (ssize_t more; done < bytes; done += (size_t)more)
        if ((more = TEMP_FAILURE_RETRY(write(fd, content + done, bytes - done))) <= 0)
            break;
    return close(fd) == 0 && done == bytes;
}

/* The file gets no stream: exit would wait for one that hangs, and a forked child flush it again.
 */
static bool write_draft(const trace *self, const text *draft) {
    char *content = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&content, &bytes);
    if (!out)
        return false;
    trace_print(self, out);
    bool is_whole = !ferror(out);
    is_whole = fclose(out) == 0 && is_whole && write_file(draft->chars, content, bytes);
    free(content);
    return is_whole;
}

/* NFS cannot rename without replacing, and some other file systems cannot link. */
static bool claim(const text *draft, const text *name) {
    return renameat2(AT_FDCWD, draft->chars, AT_FDCWD, name->chars, RENAME_NOREPLACE) == 0 ||
           ((errno == EINVAL || errno == ENOSYS) && link(draft->chars, name->chars) == 0);
}

/* Such as trace.3-00c0ffee00c0ffee-1.json for trace.json. */
static text vary(const trace *self, const text *name, int attempt) {
    const char *slash = strrchr(name->chars, '/'), *base = slash ? slash + 1 : name->chars;
    const char *dot = strrchr(base, '.');
    int stem = dot && dot != base ? (int)(dot - name->chars) : (int)name->length;
    text other = {0};
    text_add(&other, "%.*s.%d-%016" PRIx64 "-%d%s", stem, name->chars, self->job_rank,
             self->communicator, attempt, name->chars + stem);
    return other;
}

static bool claim_some(const trace *self, const text *draft, text *name) {
    text wanted = *name;
    for (int attempt = 1; !claim(draft, name); attempt++) {
        if (errno != EEXIST || attempt == MOST_NAMES)
            return false;
        *name = vary(self, &wanted, attempt);
    }
    return true;
}

allfold_status trace_save(const trace *self, text *name, bool replaces) {
    struct stat found;
    if (name->length + SUFFIX_BYTES >= sizeof name->chars)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the trace's file name is too long: %s",
                         name->chars);
    if (lstat(name->chars, &found) == 0 && !S_ISREG(found.st_mode))
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "cannot write the trace to %s, which is not a regular file", name->chars);
    text draft = *name;
    text_add(&draft, ".%d-%" PRIx64 "-%" PRIx64 ".part", self->job_rank, self->communicator,
             (uint64_t)clock_now());
    bool is_saved = write_draft(self, &draft) && (replaces ? rename(draft.chars, name->chars) == 0
                                                           : claim_some(self, &draft, name));
    allfold_status status = is_saved ? ALLFOLD_OK : refuse(name);
    unlink(draft.chars);
    return status;
}

/* ---- On a thread that can be left behind ---- */

typedef struct errand {
    trace *trace;
    text name;
    failure outcome;
    atomic_bool is_half_left; /* the second to leave it frees it */
} errand;

/* A lost rank may fail hundreds of communicators, and each waits under the control lock, which
 * guards this too. So waiting runs up a debt, and takes only a small share of any long time. */
static int64_t debt_ends_at;

static int64_t find_patience(int64_t now) {
    debt_ends_at = MAX(debt_ends_at, now);
    return PATIENCE - (debt_ends_at - now) / WAITING_RARITY;
}

static void *run_errand(void *argument) {
    errand *self = argument;
    failure_keep(&self->outcome, trace_save(self->trace, &self->name, false));
    free(self->trace);
    if (atomic_exchange(&self->is_half_left, true))
        free(self);
    return NULL;
}

static allfold_status give_up(const text *name) {
    return error_set(ALLFOLD_ERR_TIMEOUT, "the file system of %s does not answer in time",
                     name->chars);
}

static allfold_status await_errand(errand *self, pthread_t thread, int64_t patience, text *name) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    struct timespec until = clock_timespec(now.tv_sec * SECOND + now.tv_nsec + patience);
    if (pthread_timedjoin_np(thread, NULL, &until) != 0) {
        pthread_detach(thread);
        if (!atomic_exchange(&self->is_half_left, true))
            return give_up(name);
    }
    *name = self->name;
    allfold_status status = failure_raise(&self->outcome);
    free(self);
    return status;
}

allfold_status trace_save_in_time(trace *self, text *name) {
    int64_t start = clock_now(), patience = find_patience(start);
    errand *work = malloc(sizeof *work);
    allfold_status status =
        !work ? error_no_memory()
        : patience < LEAST_PATIENCE
            ? error_set(ALLFOLD_ERR_TIMEOUT,
                        "%s is not written, since earlier traces took too long", name->chars)
            : ALLFOLD_OK;
    pthread_t thread;
    if (status == ALLFOLD_OK) {
        *work = (errand){.trace = self, .name = *name};
        status = thread_start(&thread, "allfold-trace", run_errand, work);
    }
    if (status != ALLFOLD_OK) {
        free(work);
        free(self);
        return status;
    }
    status = await_errand(work, thread, patience, name);
    debt_ends_at += (clock_now() - start) * WAITING_RARITY;
    return status;
}
