/* Runs a check in a process of its own, so that a driver that hangs or crashes costs only it. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <nss.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/util.h"
#include "cli/doctor/doctor.h"

_Static_assert(sizeof(finding) <= PIPE_BUF, "the findings of several ranks must not mix");

#define LIMITS_REMEDY "raise the limits on descriptors and processes, with ulimit -n and -u"

/* A sanitizer ends a process with 1. */
enum { EXIT_TOLD = 3 };

static void (*shower)(const finding *);
static int findings_fd = -1; /* in a check's processes */
static int log_fd = -1;
static bool is_rank;

void tell(finding_level level, const char *remedy, const char *format, ...) {
    finding found = {.level = level, .is_of_rank = is_rank};
    va_list values;
    va_start(values, format);
    vsnprintf(found.message, sizeof found.message, format, values);
    va_end(values);
    for (char *at = found.message; *at; at++)
        *at = iscntrl((unsigned char)*at) ? ' ' : *at;
    snprintf(found.remedy, sizeof found.remedy, "%s", remedy);
    if (findings_fd < 0)
        shower(&found);
    else if (write(findings_fd, &found, sizeof found) < 0)
        _exit(EXIT_FAILED);
}

/* A rank's errors are passed over, since it tells them itself. */
text isolation_take_log(void) {
    char printed[PIPE_BUF] = "", *rest = printed, *line = NULL;
    text out = {0};
    if (read(log_fd, printed, sizeof printed - 1) <= 0)
        return out;
    while (out.length == 0 && (line = strsep(&rest, "\n")))
        if (strchr(line, ' ') && !strstr(line, "] error: "))
            text_add(&out, " (the log says: %.700s)", line);
    return out;
}

/* The child does not outlive its parent. */
static pid_t fork_bound(void) {
    pid_t parent = getpid(), child = fork();
    if (child != 0)
        return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent)
        _exit(EXIT_FAILED);
    return 0;
}

static void tell_death(const char *who, int status, const char *remedy) {
    if (WIFSIGNALED(status))
        tell_failure(remedy, "%s was killed by signal %d (%s)%s", who, WTERMSIG(status),
                     strsignal(WTERMSIG(status)), isolation_take_log().chars);
    else
        tell_failure(remedy, "%s exited with status %d%s", who, WEXITSTATUS(status),
                     isolation_take_log().chars);
}

/* Ranks that are left end with the check's process. */
bool isolation_run_ranks(int count, bool (*body)(int rank), const char *remedy) {
    for (int rank = 0; rank < count; rank++) {
        pid_t child = fork_bound();
        is_rank = child == 0;
        if (is_rank)
            _exit(body(rank) ? EXIT_OK : EXIT_TOLD);
        if (child < 0) {
            tell_failure(LIMITS_REMEDY, "cannot start a process: %m");
            return false;
        }
    }
    int status = 0;
    while (status == 0 && wait(&status) > 0)
        continue;
    if (status != 0 && !(WIFEXITED(status) && WEXITSTATUS(status) == EXIT_TOLD))
        tell_death("a rank", status, remedy);
    return status == 0;
}

/* It lets go of the command's output, whose reader would wait for a process that cannot die. */
static void be_child(const check *which, const settings *values, const int *findings, int log) {
    findings_fd = findings[1];
    close(findings[0]);
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    close(log);
    /* No core file, no cache of compiled kernels, and no question to a name server. */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    __nss_configure_lookup("hosts", "files");
    which->run(values);
    _exit(EXIT_OK);
}

/* Until every process of the check has closed the pipe. */
static void relay(int fd, int64_t deadline) {
    bool has_heard_rank = false;
    for (int64_t left; (left = deadline - clock_now()) > 0;) {
        struct timespec wait = clock_timespec(left);
        finding found;
        if (ppoll(&(struct pollfd){fd, POLLIN, 0}, 1, &wait, NULL) <= 0)
            continue;
        if (read(fd, &found, sizeof found) != sizeof found)
            return;
        if (!(found.is_of_rank && has_heard_rank))
            shower(&found);
        has_heard_rank |= found.is_of_rank;
    }
}

/* Not even SIGKILL ends a process that is stuck in a driver. */
static bool reap(pid_t child, int64_t deadline, int *status) {
    while (waitpid(child, status, WNOHANG) == 0) {
        if (clock_now() > deadline)
            return false;
        clock_sleep(MILLISECOND / 4);
    }
    return true;
}

static void attend(const check *which, pid_t child, int fd, int64_t patience) {
    int64_t deadline = clock_now() + patience;
    int status = 0;
    relay(fd, deadline);
    if (clock_now() < deadline && reap(child, deadline, &status)) {
        if (status != 0)
            tell_death("the check", status, which->if_stuck);
        return;
    }
    kill(child, SIGKILL);
    reap(child, clock_now() + SECOND, &status);
    tell_failure(which->if_stuck, "the check did not end within %g s, which --timeout sets%s",
                 clock_seconds(patience), isolation_take_log().chars);
}

static void close_end(int *fd) {
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void isolation_run(const check *which, const settings *values, int64_t patience,
                   void (*show)(const finding *)) {
    int findings[2] = {-1, -1}, log[2] = {-1, -1};
    shower = show;
    if (!which->if_stuck) {
        which->run(values);
        return;
    }
    fflush(stdout);
    signal(SIGCHLD, SIG_DFL);
    bool has_pipes = pipe2(findings, O_CLOEXEC) == 0 && pipe2(log, O_CLOEXEC | O_NONBLOCK) == 0;
    log_fd = log[0];
    pid_t child = has_pipes ? fork_bound() : -1;
    if (child == 0)
        be_child(which, values, findings, log[1]);
    if (child < 0)
        tell_failure(LIMITS_REMEDY, "cannot start the check: %m");
    close_end(&findings[1]);
    close_end(&log[1]);
    if (child > 0)
        attend(which, child, findings[0], patience);
    close_end(&findings[0]);
    close_end(&log_fd);
}
