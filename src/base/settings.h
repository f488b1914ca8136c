/* Every setting: its table, and its values for one communicator. */
#ifndef ALLFOLD_BASE_SETTINGS_H
#define ALLFOLD_BASE_SETTINGS_H

#include <stdbool.h>
#include <stdint.h>

#include "allfold.h"
#include "base/log.h"
#include "base/text.h"
#include "base/transports.h"

enum { SETTING_BYTES = 1024, MAX_RANKS = 65536 };

/* How a token starts that `allfold run` drew for another launcher. Each host may have its own. */
#define SETTING_DRAWN_TOKEN "a11f01d0"

typedef enum setting_id {
#define SETTING(id, ...) SETTING_##id,
#include "base/settings.def"
#undef SETTING
    SETTING_COUNT
} setting_id;

enum { ON_FAILURE_ERROR, ON_FAILURE_SURVIVE };

/* The limits of the aggregation service's settings. */
enum {
    AGG_MOST_TREES = 16,
    AGG_MOST_TEAMS = 8,
    AGG_MOST_DEPTH = 1024,
    AGG_LEAST_PAYLOAD = 1 << 10,
    AGG_MOST_PAYLOAD = 256 << 10,
    AGG_MOST_PRIORITY = 10,
};

/* Which ranks must have the same number. Settings that hold text are compared by their readers. */
typedef enum setting_scope { SCOPE_RANK, SCOPE_JOB, SCOPE_JOB_WITH_SERVICE } setting_scope;

enum { SETTING_MOST_WORDS = 7 };

typedef struct setting_row {
    const char *name;     /* without "ALLFOLD_" */
    const char *fallback; /* the default as it would be typed; empty for none */
    const char *accepts;  /* finishes the sentence "it takes ..." */
    const char *help;
    /* NULL for free text. */
    bool (*parse)(const struct setting_row *row, char *string, int64_t *number);
    int64_t least, most;
    const char *words[SETTING_MOST_WORDS + 1];
    setting_scope scope;
    bool secret; /* never shown */
} setting_row;

extern const setting_row setting_rows[SETTING_COUNT];

typedef enum setting_source { FROM_DEFAULT, FROM_ENVIRONMENT, FROM_CONFIG } setting_source;

typedef struct setting {
    char text[SETTING_BYTES]; /* trimmed; empty when unset */
    /* An integer, a switch, nanoseconds, ALLOW_ bits, (low port << 16 | high port), the
     * length of a list, or the place of a word among those that the setting takes. */
    int64_t number;
    setting_source source;
} setting;

typedef struct settings {
    setting of[SETTING_COUNT];
} settings;

/* Defaults, then the environment, then `overrides`: NULL, or "name=value" strings ending in NULL.
 * Warns, once in a process, of unknown ALLFOLD_ variables. */
allfold_status settings_load(settings *values, const char *const *overrides);

/* An empty `string` changes nothing. */
allfold_status settings_set(settings *values, setting_id id, const char *string,
                            setting_source source);

/* Stands for the numbers on which the ranks of a job must agree. */
uint64_t settings_hash_agreed(const settings *values);

typedef enum variable_kind {
    VARIABLE_FOREIGN,
    VARIABLE_GOOD,
    VARIABLE_UNKNOWN,
    VARIABLE_BAD
} variable_kind;

/* Judges one entry of the environment. It sets `*id` for a good one, and adds to `complaint` for
 * the last two kinds. */
variable_kind settings_judge(const char *entry, setting_id *id, text *complaint);

/* Takes the next host:port off a list such as that of ALLFOLD_AGG, which it overwrites. The host
 * loses its brackets. False at the list's end, where `*rest` is NULL, or for a bad entry. */
bool settings_next_address(char **rest, const char **host, uint16_t *port);

/* The logger points into `values`. */
logger settings_logger(const settings *values);

#endif
