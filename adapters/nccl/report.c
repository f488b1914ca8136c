/* Results, the last error and the log. */
#include "report.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libraries.h"
#include "settings.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char newest[REASON_BYTES];
static _Thread_local char own[REASON_BYTES];

static int open_log(void) {
    const char *pattern = getenv("NCCL_DEBUG_FILE");
    char name[PATH_MAX] = "", host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    for (const char *at = pattern; at && *at; at++) {
        size_t used = strlen(name);
        int letter = *at == '%' && at[1] ? *++at : 0;
        if (letter == 'p')
            snprintf(name + used, sizeof name - used, "%d", getpid());
        else
            snprintf(name + used, sizeof name - used, "%s", letter == 'h' ? host : (char[2]){*at});
    }
    return *name ? open(name, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666) : -1;
}

static void write_log(const char *kind, const char *line) {
    int file = open_log();
    dprintf(file >= 0 ? file : STDERR_FILENO, "allfold %s: %s\n", kind, line);
    if (file >= 0)
        close(file);
}

void report_reason(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(own, sizeof own, format, arguments);
    va_end(arguments);
    pthread_mutex_lock(&lock);
    bool is_news = strcmp(newest, own) != 0; /* a watchdog asks again and again */
    memcpy(newest, own, sizeof own);
    pthread_mutex_unlock(&lock);
    if (is_news && settings_debug() >= DEBUG_WARN)
        write_log("error", own);
}

ncclResult_t report_status(allfold_status status) {
    report_reason("%s", allfold.last_error());
    switch (status) {
    case ALLFOLD_ERR_ARGUMENT:
        return ncclInvalidArgument;
    case ALLFOLD_ERR_UNSUPPORTED:
    case ALLFOLD_ERR_MISMATCH:
        return ncclInvalidUsage;
    case ALLFOLD_ERR_TIMEOUT:
    case ALLFOLD_ERR_PEER_LOST:
    case ALLFOLD_ERR_NO_QUORUM:
    case ALLFOLD_ERR_ABORTED:
        return ncclRemoteError;
    case ALLFOLD_ERR_CUDA:
        return ncclUnhandledCudaError;
    default:
        return ncclSystemError;
    }
}

ncclResult_t failure_keep(failure *kept, ncclResult_t result) {
    if (result != ncclSuccess && result != ncclInProgress && kept->result == ncclSuccess) {
        kept->result = result;
        memcpy(kept->reason, own, sizeof own);
    }
    return result;
}

ncclResult_t failure_raise(const failure *kept) {
    return kept->result == ncclSuccess ? ncclSuccess : FAIL(kept->result, "%s", kept->reason);
}

void report_version(void) {
    static atomic_bool is_told;
    char line[64];
    snprintf(line, sizeof line, "version %s serves the calls of NCCL %d.%d.%d", allfold.version(),
             NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
    if (settings_debug() >= DEBUG_VERSION && !atomic_exchange(&is_told, true))
        write_log("info", line);
}

ncclResult_t ncclGetVersion(int *code) {
    if (!code)
        return FAIL(ncclInvalidArgument, "ncclGetVersion: the place for the result is NULL");
    *code = NCCL_VERSION_CODE;
    return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
    static const char *const names[ncclNumResults] = {
        [ncclSuccess] = "no error",
        [ncclUnhandledCudaError] = "CUDA failed (ncclGetLastError or NCCL_DEBUG=WARN tells why)",
        [ncclSystemError] = "system error (ncclGetLastError or NCCL_DEBUG=WARN tells why)",
        [ncclInternalError] = "internal error",
        [ncclInvalidArgument] = "invalid argument (ncclGetLastError or NCCL_DEBUG=WARN tells why)",
        [ncclInvalidUsage] = "invalid usage (ncclGetLastError or NCCL_DEBUG=WARN tells why)",
        [ncclRemoteError] = "a rank failed (ncclGetLastError or NCCL_DEBUG=WARN tells which)",
        [ncclInProgress] = "still in progress"};
    return (unsigned)result < ncclNumResults ? names[result] : "not a result";
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    pthread_mutex_lock(&lock);
    memcpy(own, newest, sizeof own);
    pthread_mutex_unlock(&lock);
    return own;
}
