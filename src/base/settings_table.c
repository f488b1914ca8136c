/* The parsers of settings, and the rows that settings.def makes with them. */
#include <string.h>

#include "base/clock.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/util.h"

/* The list ends with NULL. */
static int find_word(const char *word, const char *const *words) {
    for (int i = 0; words[i]; i++)
        if (strcasecmp(word, words[i]) == 0)
            return i;
    return -1;
}

static bool parse_word(const setting_row *row, char *string, int64_t *number) {
    *number = find_word(string, row->words);
    return *number >= 0;
}

static bool parse_number(const setting_row *row, char *string, int64_t *number) {
    return text_to_integer(string, row->least, row->most, number);
}

static bool parse_number_or_auto(const setting_row *row, char *string, int64_t *number) {
    *number = 0;
    return strcasecmp(string, "auto") == 0 || parse_number(row, string, number);
}

static bool parse_switch(const setting_row *row, char *string, int64_t *number) {
    (void)row;
    bool on = false;
    bool valid = text_to_switch(string, &on);
    *number = on;
    return valid;
}

static bool parse_switch_or_auto(const setting_row *row, char *string, int64_t *number) {
    *number = -1;
    return strcasecmp(string, "auto") == 0 || parse_switch(row, string, number);
}

static bool parse_time(const setting_row *row, char *string, int64_t *number) {
    return text_to_duration(string, number) && *number >= MILLISECOND && *number <= row->most;
}

static bool parse_bytes(const setting_row *row, char *string, int64_t *number) {
    uint64_t bytes = 0;
    bool valid = text_to_bytes(string, &bytes) && bytes <= (uint64_t)row->most;
    *number = (int64_t)bytes;
    return valid && *number >= row->least;
}

static bool read_port(const char *string, int64_t *port) {
    const char *colon = strrchr(string, ':');
    return colon && colon != string && !strchr(string, '/') &&
           text_to_integer(colon + 1, 1, UINT16_MAX, port);
}

static bool parse_addr(const setting_row *row, char *string, int64_t *port) {
    (void)row;
    return read_port(string, port);
}

static bool parse_transports(const setting_row *row, char *string, int64_t *number) {
    (void)row;
    const int64_t on_hosts = ALLOW_SHM | ALLOW_NETWORKS;
    bool exclude = *string == '^';
    int64_t named = 0;
    char *rest = NULL;
    for (char *word = strtok_r(string + exclude, ", \t", &rest); word;
         word = strtok_r(NULL, ", \t", &rest)) {
        int index = find_word(word + (exclude && *word == '^'), transport_names);
        if (index < 0)
            return false;
        named |= INT64_C(1) << index;
    }
    if (!exclude && (named & ALLOW_GPU_PATHS) && !(named & ALLOW_WAYS))
        named |= ALLOW_WAYS;
    if (!exclude && (named & ALLOW_WAYS) && !(named & ALLOW_GPU_PATHS))
        named |= ALLOW_GPU_PATHS;
    /* GPU ranks set up their paths over the host's transports, and fall back on those. */
    if (!exclude && named && !(named & on_hosts))
        named |= on_hosts;
    *number = exclude ? ((INT64_C(1) << TRANSPORT_COUNT) - 1) & ~named : named;
    return named != 0;
}

static bool parse_port_range(const setting_row *row, char *string, int64_t *number) {
    (void)row;
    char *first = strsep(&string, "-:");
    int64_t low, high;
    if (!string || !text_to_integer(text_trim(first), 1, UINT16_MAX, &low) ||
        !text_to_integer(string, low, UINT16_MAX, &high))
        return false;
    *number = low << 16 | high;
    return true;
}

static bool parse_log_level(const setting_row *row, char *string, int64_t *number) {
    (void)row;
    static const char *const names[] = {"error", "warn", "info", "debug", "trace", NULL};
    *number = find_word(strcasecmp(string, "warning") ? string : "warn", names) + 1;
    return *number > 0 || text_to_integer(string, LOG_ERROR, LOG_TRACE, number);
}

bool settings_next_address(char **rest, const char **host, uint16_t *port) {
    const char *separators = ",; \t\r\n";
    int64_t number = 0;
    char *entry = *rest ? *rest + strspn(*rest, separators) : NULL;
    *rest = entry && *entry ? entry : NULL;
    if (!*rest)
        return false;
    *rest += strcspn(entry, separators);
    if (**rest)
        *(*rest)++ = '\0';
    if (!read_port(entry, &number))
        return false;
    char *colon = strrchr(entry, ':');
    int bracket = *entry == '[' && colon[-1] == ']';
    colon[-bracket] = '\0';
    *host = entry + bracket;
    *port = (uint16_t)number;
    return **host && (bracket || !strchr(*host, ':'));
}

static bool parse_trees(const setting_row *row, char *string, int64_t *count) {
    (void)row;
    const char *host;
    uint16_t port;
    for (*count = 0; settings_next_address(&string, &host, &port);)
        ++*count;
    return !string && *count > 0 && *count <= AGG_MOST_TREES;
}

/* ---- What a row may take ---- */

#define PARSED(what, parser) .accepts = (what), .parse = (parser)
#define TEXT(what) .accepts = (what)
#define SECRET TEXT("any text"), .secret = true
#define SWITCH_WORDS "1, on, true or yes, or 0, off, false or no"
#define SWITCH PARSED(SWITCH_WORDS, parse_switch)
#define SWITCH_OR_AUTO PARSED("auto, or " SWITCH_WORDS, parse_switch_or_auto)
#define NUMBER(low, high)                                                                          \
    PARSED("a number from " #low " to " #high, parse_number), .least = (low), .most = (high)
#define NUMBER_OR_AUTO(low, high)                                                                  \
    PARSED("a number from " #low " to " #high ", or auto", parse_number_or_auto), .least = (low),  \
                                                                                  .most = (high)
#define BYTES(what, low, high) PARSED(what, parse_bytes), .least = (low), .most = (high)
#define TIME PARSED("a time such as 500ms, 30s or 5m, or never", parse_time), .most = INT64_MAX
#define WORDS(what, ...) PARSED(what, parse_word), .words = {__VA_ARGS__}
#define TRANSPORT_WORD(id, name, kind) #name ", "
#define TRANSPORTS                                                                                 \
    PARSED("a list of " EACH_TRANSPORT(TRANSPORT_WORD) "or ^ and a list to leave out",             \
           parse_transports)

/* Start-up fails unless its number is the same on all ranks. */
#define AGREED .scope = SCOPE_JOB
#define AGREED_WITH_SERVICE .scope = SCOPE_JOB_WITH_SERVICE

_Static_assert(MAX_RANKS == 65536 && AGG_MOST_TREES == 16 && AGG_MOST_TEAMS == 8 &&
                   AGG_MOST_DEPTH == 1024 && AGG_MOST_PRIORITY == 10,
               "settings.def spells these limits out");

const setting_row setting_rows[SETTING_COUNT] = {
#define SETTING(id, typed, meaning, ...)                                                           \
    {.name = #id, .fallback = (typed), .help = (meaning), __VA_ARGS__},
#include "base/settings.def"
#undef SETTING
};
