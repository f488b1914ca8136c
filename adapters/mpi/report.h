/* What the layer tells the user, on standard error. */
#ifndef ALLFOLD_MPI_REPORT_H
#define ALLFOLD_MPI_REPORT_H

#include "base.h"

typedef enum report_level { REPORT_ERROR = 1, REPORT_WARN, REPORT_INFO, REPORT_DEBUG } report_level;

/* The value of an ALLFOLD_ variable in any letter case, as the library reads it, or NULL. */
HIDDEN const char *report_find_setting(const char *name);

HIDDEN void report_start(int rank);
HIDDEN void report(report_level level, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

HIDDEN void report_count_passed(allfold_collective collective);
HIDDEN void report_count_served(const uint64_t calls[COLLECTIVES]);
HIDDEN void report_counts(void);

#endif
