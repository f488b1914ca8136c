/* Writes a file all at once, so that a failure leaves the old one as it was. */
#ifndef ALLFOLD_CLI_DRAFT_H
#define ALLFOLD_CLI_DRAFT_H

#include <limits.h>
#include <stdio.h>

#include "cli/cli.h"

typedef struct draft {
    FILE *file;
    const char *path;
    char target[PATH_MAX];
    char temporary[PATH_MAX + 8]; /* empty for a device or a pipe, which is written directly */
} draft;

/* Fails now, and not after the measurements, if the file could not be written. */
exit_code draft_check(const char *path);

exit_code draft_open(const char *path, draft *self);

/* Closes the draft, and puts it in the file's place if all of it was written. */
exit_code draft_finish(draft *self);

#endif
