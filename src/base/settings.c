/* Reads the settings from the environment and from a config. */
#include "base/settings.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "base/util.h"

static const char prefix[] = "ALLFOLD_";

typedef struct assignment {
    char name[64]; /* without the prefix */
    bool prefixed;
    const char *value; /* NULL without an equals sign */
    setting_id nearest;
    bool known;
} assignment;

static assignment split(const char *entry) {
    assignment parts = {.value = strchr(entry, '=')};
    char typed[sizeof parts.name];
    snprintf(typed, sizeof typed, "%.*s", (int)strcspn(entry, "="), entry);
    const char *name = text_trim(typed);
    parts.prefixed = strncasecmp(name, prefix, strlen(prefix)) == 0;
    snprintf(parts.name, sizeof parts.name, "%s", name + (parts.prefixed ? strlen(prefix) : 0));
    parts.value = parts.value ? parts.value + 1 : NULL;
    return parts;
}

static void look_up(assignment *parts) {
    int best = INT32_MAX;
    for (setting_id id = 0; id < SETTING_COUNT; id++) {
        const char *name = setting_rows[id].name;
        int distance = text_distance(parts->name, name);
        /* ALGORITHM means ALGO, however many letters apart they are. */
        if (distance > 2 && (strcasestr(parts->name, name) || strcasestr(name, parts->name)))
            distance = 2;
        if (distance < best) {
            best = distance;
            parts->nearest = id;
        }
    }
    parts->known = best == 0;
}

static allfold_status parse(setting *parsed, setting_id id, const char *string,
                            setting_source source) {
    const setting_row *row = &setting_rows[id];
    char typed[SETTING_BYTES];
    if (snprintf(typed, sizeof typed, "%s", string) >= SETTING_BYTES)
        return error_set(ALLFOLD_ERR_ARGUMENT, "ALLFOLD_%s is longer than %d bytes", row->name,
                         SETTING_BYTES - 1);
    char *trimmed = text_trim(typed);
    if (*trimmed == '\0')
        return ALLFOLD_OK;
    setting value = {.source = source};
    snprintf(value.text, sizeof value.text, "%s", trimmed);
    if (row->parse && !row->parse(row, trimmed, &value.number))
        return error_set(ALLFOLD_ERR_ARGUMENT, "ALLFOLD_%s is \"%.100s\", but it takes %s",
                         row->name, value.text, row->accepts);
    *parsed = value;
    return ALLFOLD_OK;
}

allfold_status settings_set(settings *values, setting_id id, const char *string,
                            setting_source source) {
    return parse(&values->of[id], id, string, source);
}

static allfold_status load_environment(settings *values) {
    for (char **entry = environ; entry && *entry; entry++) {
        assignment parts = split(*entry);
        if (!parts.prefixed || !parts.value)
            continue;
        look_up(&parts);
        if (parts.known)
            TRY(settings_set(values, parts.nearest, parts.value, FROM_ENVIRONMENT));
    }
    return ALLFOLD_OK;
}

static allfold_status load_override(settings *values, const char *entry) {
    assignment parts = split(entry);
    if (!parts.value)
        return error_set(ALLFOLD_ERR_ARGUMENT, "the setting \"%s\" is not of the form name=value",
                         parts.name);
    look_up(&parts);
    if (!parts.known)
        return error_set(ALLFOLD_ERR_ARGUMENT, "there is no setting \"%s\"; did you mean %s?",
                         parts.name, setting_rows[parts.nearest].name);
    return settings_set(values, parts.nearest, parts.value, FROM_CONFIG);
}

variable_kind settings_judge(const char *entry, setting_id *id, text *complaint) {
    assignment parts = split(entry);
    setting unused;
    if (!parts.prefixed)
        return VARIABLE_FOREIGN;
    look_up(&parts);
    *id = parts.nearest;
    if (!parts.known) {
        text_add(complaint, "ALLFOLD_%s is not a setting; did you mean ALLFOLD_%s?", parts.name,
                 setting_rows[*id].name);
        return VARIABLE_UNKNOWN;
    }
    if (parse(&unused, *id, parts.value ? parts.value : "", FROM_ENVIRONMENT) == ALLFOLD_OK)
        return VARIABLE_GOOD;
    text_add(complaint, "%s", allfold_last_error());
    return VARIABLE_BAD;
}

static void warn_of_unknown(const settings *values) {
    static atomic_bool warned;
    logger log = settings_logger(values);
    if (atomic_exchange(&warned, true))
        return;
    for (char **entry = environ; entry && *entry; entry++) {
        text complaint = {0};
        setting_id id;
        if (settings_judge(*entry, &id, &complaint) == VARIABLE_UNKNOWN)
            log_write(&log, LOG_WARN, "%s", complaint.chars);
    }
}

allfold_status settings_load(settings *values, const char *const *overrides) {
    memset(values, 0, sizeof *values);
    values->of[SETTING_RANK].number = -1;
    values->of[SETTING_SIZE].number = -1;
    values->of[SETTING_TRANSPORTS].number = -1;
    for (setting_id id = 0; id < SETTING_COUNT; id++)
        TRY(settings_set(values, id, setting_rows[id].fallback, FROM_DEFAULT));
    TRY(load_environment(values));
    for (; overrides && *overrides; overrides++)
        TRY(load_override(values, *overrides));
    warn_of_unknown(values);
    return ALLFOLD_OK;
}

/* Of ALLFOLD_AGG only the number of trees counts: hosts may know one by different names. */
uint64_t settings_hash_agreed(const settings *values) {
    bool has_service = values->of[SETTING_AGG].number > 0;
    uint64_t hash = 0;
    for (setting_id id = 0; id < SETTING_COUNT; id++) {
        setting_scope scope = setting_rows[id].scope;
        if (scope == SCOPE_JOB || (scope == SCOPE_JOB_WITH_SERVICE && has_service))
            hash = hash_mix(hash ^ (uint64_t)values->of[id].number);
    }
    return hash;
}

logger settings_logger(const settings *values) {
    return (logger){.level = (log_level)values->of[SETTING_LOG_LEVEL].number,
                    .rank = (int)values->of[SETTING_RANK].number,
                    .file = values->of[SETTING_LOG_FILE].text};
}
