/* Results, the last error and the log. */
#ifndef ALLFOLD_NCCL_REPORT_H
#define ALLFOLD_NCCL_REPORT_H

#include "allfold.h"
#include "nccl.h"

#define TRY(call)                                                                                  \
    do {                                                                                           \
        ncclResult_t tried_ = (call);                                                              \
        if (tried_ != ncclSuccess)                                                                 \
            return tried_;                                                                         \
    } while (0)

enum { REASON_BYTES = 1024 };

/* A failure that is told later, or on another thread. */
typedef struct failure {
    ncclResult_t result;
    char reason[REASON_BYTES];
} failure;

/* Sets the last error, and logs it if NCCL_DEBUG asks for that. */
void report_reason(const char *format, ...) __attribute__((cold, format(printf, 1, 2)));
#define FAIL(result, ...) (report_reason(__VA_ARGS__), (result))
#define FAIL_NO_MEMORY() FAIL(ncclSystemError, "out of memory")

ncclResult_t report_status(allfold_status status) __attribute__((cold));

static inline ncclResult_t served(allfold_status status) {
    return status == ALLFOLD_OK ? ncclSuccess : report_status(status);
}

/* Keeps the calling thread's last failure, unless one is kept already. Returns `result`. */
ncclResult_t failure_keep(failure *kept, ncclResult_t result);
ncclResult_t failure_raise(const failure *kept);

/* Says who is serving, once in a process, if NCCL_DEBUG is set. */
void report_version(void);

#endif
