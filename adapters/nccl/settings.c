/* Turns NCCL's variables and configs into allfold's settings, which unique ids also follow. */
#include "settings.h"

#include <ifaddrs.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libraries.h"

/* NCCL's calls wait for ever, and programs rely on that while one rank works alone for hours. */
#define PATIENCE "1440m"

/* Held while ALLFOLD_IFNAME is set for a unique id. */
static pthread_mutex_t environment_lock = PTHREAD_MUTEX_INITIALIZER;

debug_level settings_debug(void) {
    static const char *const names[] = {"", "VERSION", "WARN", "INFO", "TRACE"};
    const char *typed = getenv("NCCL_DEBUG");
    for (debug_level level = DEBUG_VERSION; typed && level <= DEBUG_TRACE; level++)
        if (strcasecmp(typed, names[level]) == 0)
            return level;
    return DEBUG_NONE;
}

/* Every release has only added fields at the end. */
#define HAS_FIELD(config, field) ((config)->size >= offsetof(ncclConfig_t, field) + sizeof(int))

static ncclResult_t read_config(const ncclConfig_t *config, options *read) {
    const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
    if (config->magic != fresh.magic || !HAS_FIELD(config, blocking))
        return FAIL(ncclInvalidArgument, "the config did not start from NCCL_CONFIG_INITIALIZER");
    if (config->blocking == 0 || config->blocking == 1)
        read->is_blocking = config->blocking;
    else if (config->blocking != NCCL_CONFIG_UNDEF_INT)
        return FAIL(ncclInvalidArgument, "the config's blocking is %d; pass 0 or 1",
                    config->blocking);
    if (HAS_FIELD(config, maxCTAs))
        read->most_blocks = config->maxCTAs;
    return ncclSuccess;
}

ncclResult_t options_read(const ncclConfig_t *config, options *read) {
    const char *forced = getenv("NCCL_COMM_BLOCKING");
    if (config)
        TRY(read_config(config, read));
    if (forced && (*forced == '0' || *forced == '1'))
        read->is_blocking = *forced == '1';
    return ncclSuccess;
}

/* ---- Interfaces ---- */

static bool is_listed(const char *name, const char *list, bool is_exact) {
    for (size_t length; *(list += strspn(list, ",")); list += length) {
        length = strcspn(list, ",");
        if (strncmp(name, list, length) == 0 && (!is_exact || name[length] == '\0'))
            return true;
    }
    return false;
}

static void add_name(char *list, const char *name) {
    size_t used = strlen(list);
    if (!is_listed(name, list, true))
        snprintf(list + used, SETTING_BYTES - used, "%s%s", used ? "," : "", name);
}

/* allfold matches prefixes, so "=eth1" is put as "all but eth10 and the rest" where it must be. */
static ncclResult_t resolve_exact(const char *typed, char *filter) {
    char lists[2][SETTING_BYTES] = {"", ""}; /* unwanted, wanted */
    bool excludes = *typed == '^', is_ambiguous = false;
    struct ifaddrs *rows = NULL;
    if (getifaddrs(&rows) != 0)
        return FAIL(ncclSystemError, "cannot list the network interfaces: %m");
    for (const struct ifaddrs *row = rows; row; row = row->ifa_next)
        add_name(lists[is_listed(row->ifa_name, typed + excludes + 1, true) != excludes],
                 row->ifa_name);
    for (const struct ifaddrs *row = rows; row; row = row->ifa_next)
        is_ambiguous |= is_listed(row->ifa_name, lists[true], false) &&
                        !is_listed(row->ifa_name, lists[true], true);
    freeifaddrs(rows);
    if (!*lists[true])
        return FAIL(ncclInvalidArgument,
                    "NCCL_SOCKET_IFNAME is \"%s\", which leaves this host no interface", typed);
    snprintf(filter, SETTING_BYTES, "%s%.1090s", is_ambiguous ? "^" : "", lists[!is_ambiguous]);
    return ncclSuccess;
}

/* allfold reads its variables in any letter case. */
static bool is_set_for_allfold(const char *name) {
    char start[64];
    size_t length = (size_t)snprintf(start, sizeof start, "ALLFOLD_%s=", name);
    for (char **entry = environ; entry && *entry; entry++)
        if (strncasecmp(*entry, start, length) == 0 && (*entry)[length])
            return true;
    return false;
}

static ncclResult_t find_filter(char *filter) {
    const char *typed = getenv("NCCL_SOCKET_IFNAME");
    *filter = '\0';
    if (!typed || is_set_for_allfold("IFNAME"))
        return ncclSuccess;
    if (typed[*typed == '^'] == '=')
        return resolve_exact(typed, filter);
    snprintf(filter, SETTING_BYTES, "%s", typed);
    return ncclSuccess;
}

/* ---- Settings ---- */

static void add(settings *values, const char *name, const char *value) {
    if (!value || !*value || is_set_for_allfold(name))
        return;
    snprintf(values->texts[values->count], SETTING_BYTES, "%s=%.1080s", name, value);
    values->list[values->count] = values->texts[values->count];
    values->count++;
}

ncclResult_t settings_read(const options *chosen, settings *values) {
    static const char *const levels[] = {[DEBUG_INFO] = "info", [DEBUG_TRACE] = "trace"};
    char filter[SETTING_BYTES], blocks[16] = "";
    if (chosen->most_blocks > 0 && chosen->most_blocks <= 1024)
        snprintf(blocks, sizeof blocks, "%d", chosen->most_blocks);
    pthread_mutex_lock(&environment_lock);
    ncclResult_t result = find_filter(filter);
    add(values, "IFNAME", filter);
    add(values, "TIMEOUT", PATIENCE);
    add(values, "GPU_BLOCKS", blocks);
    add(values, "LOG_LEVEL", levels[settings_debug()]);
    add(values, "LOG_FILE", getenv("NCCL_DEBUG_FILE"));
    pthread_mutex_unlock(&environment_lock);
    return result;
}

/* allfold_unique_id_create takes its settings from the environment alone. */
static ncclResult_t make_id(allfold_unique_id *id) {
    char filter[SETTING_BYTES];
    TRY(find_filter(filter));
    if (*filter && setenv("ALLFOLD_IFNAME", filter, 1) != 0)
        return FAIL_NO_MEMORY();
    ncclResult_t result = served(allfold.unique_id_create(id));
    if (*filter)
        unsetenv("ALLFOLD_IFNAME");
    return result;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    _Static_assert(sizeof *id == sizeof(allfold_unique_id), "one is passed as the other");
    TRY(load_allfold());
    pthread_mutex_lock(&environment_lock);
    ncclResult_t result = make_id((allfold_unique_id *)id);
    pthread_mutex_unlock(&environment_lock);
    return result;
}
