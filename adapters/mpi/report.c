/* What the layer tells the user, on standard error. */
#include "report.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const char *const level_names[] = {"", "error", "warning", "info", "debug", "trace"};

static int most_level = REPORT_WARN;
static char who[16];
static _Atomic uint64_t served[COLLECTIVES], passed[COLLECTIVES];

const char *report_find_setting(const char *name) {
    size_t length = strlen(name);
    for (char **each = environ; *each; each++) {
        if (strncasecmp(*each, name, length) != 0 || (*each)[length] != '=')
            continue;
        const char *value = *each + length + 1;
        value += strspn(value, " \t");
        return *value ? value : NULL;
    }
    return NULL;
}

/* The library refuses a value that is none of these. */
void report_start(int rank) {
    const char *value = report_find_setting("ALLFOLD_LOG_LEVEL");
    for (int level = 1; value && level < (int)COUNT_OF(level_names); level++)
        if (*value == '0' + level || strncasecmp(value, level_names[level], 4) == 0)
            most_level = level;
    snprintf(who, sizeof who, "[%d]", rank);
}

void report(report_level level, const char *format, ...) {
    if ((int)level > most_level)
        return;
    char message[1280];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    dprintf(STDERR_FILENO, "allfold%s %s: %s\n", who, level_names[level], message);
}

void report_count_passed(allfold_collective collective) {
    if (most_level >= REPORT_INFO)
        passed[collective]++;
}

void report_count_served(const uint64_t calls[COLLECTIVES]) {
    for (int i = 0; i < COLLECTIVES; i++)
        served[i] += calls[i];
}

typedef struct call_list {
    char text[COLLECTIVES * 40];
} call_list;

static call_list list_calls(const _Atomic uint64_t *calls) {
    call_list list = {"nothing"};
    for (int i = 0, at = 0; i < COLLECTIVES; i++)
        if (calls[i] > 0)
            at += snprintf(list.text + at, sizeof list.text - at, "%s%llu %s", at ? ", " : "",
                           (unsigned long long)calls[i], allfold_collective_name(i));
    return list;
}

void report_counts(void) {
    report(REPORT_INFO, "served %s; left to MPI %s", list_calls(served).text,
           list_calls(passed).text);
}
