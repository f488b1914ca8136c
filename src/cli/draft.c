/* Writes a file all at once, so that a failure leaves the old one as it was. */
#include "cli/draft.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static exit_code refuse(const char *path) {
    return cli_fail("cannot write %s: %m", path);
}

exit_code draft_open(const char *path, draft *self) {
    struct stat old;
    bool exists = stat(path, &old) == 0;
    *self = (draft){.path = path};
    if (exists && !S_ISREG(old.st_mode))
        return (self->file = fopen(path, "we")) ? EXIT_OK : refuse(path);
    if (exists && access(path, W_OK) != 0)
        return refuse(path);
    if (!exists || !realpath(path, self->target))
        snprintf(self->target, sizeof self->target, "%s", path);
    snprintf(self->temporary, sizeof self->temporary, "%s.XXXXXX", self->target);
    int descriptor = mkstemp(self->temporary);
    if (descriptor < 0)
        return refuse(path);
    mode_t mask = umask(0);
    umask(mask);
    fchmod(descriptor, exists ? old.st_mode & 0777 : 0666 & ~mask);
    if ((self->file = fdopen(descriptor, "w")))
        return EXIT_OK;
    close(descriptor);
    unlink(self->temporary);
    return cli_fail("out of memory");
}

exit_code draft_check(const char *path) {
    struct stat old;
    /* Opening a pipe and closing it again would end its reader. */
    if (stat(path, &old) == 0 && S_ISFIFO(old.st_mode))
        return EXIT_OK;
    draft trial;
    CLI_TRY(draft_open(path, &trial));
    fclose(trial.file);
    if (*trial.temporary)
        unlink(trial.temporary);
    return EXIT_OK;
}

exit_code draft_finish(draft *self) {
    bool whole = fflush(self->file) == 0 && !ferror(self->file) &&
                 (!*self->temporary || fsync(fileno(self->file)) == 0);
    whole &= fclose(self->file) == 0;
    if (whole && (!*self->temporary || rename(self->temporary, self->target) == 0))
        return EXIT_OK;
    exit_code code = refuse(self->path);
    if (*self->temporary)
        unlink(self->temporary);
    return code;
}
