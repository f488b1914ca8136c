/* Settings, and what else a program hands to allfold_comm_create. */
#include <ctype.h>
#include <stdio.h>

#include "base/text.h"
#include "control/startup/unique_id.h"
#include "control/startup/venue.h"
#include "fuzz.h"

static settings values;

/* What was accepted means the same in capitals, with spaces around it and a line end. */
static void retype(setting_id id) {
    static settings again;
    const setting *read = &values.of[id];
    char typed[SETTING_BYTES];
    if (!setting_rows[id].parse || !*read->text ||
        snprintf(typed, sizeof typed, " \t%s \r\n", read->text) >= SETTING_BYTES)
        return;
    for (char *at = typed; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    REQUIRE_OK(settings_set(&again, id, typed, FROM_CONFIG));
    REQUIRE(again.of[id].number == read->number);
}

static void sow_settings(void) {
    static const char *const examples[] = {"rank=3\nsize=8",
                                           "addr=[::1]:29400\ntoken=x",
                                           "ALLFOLD_ADDR=node-a:1\ntoken=x",
                                           "transports=^shm, rdma",
                                           "transports=nvlink,tcp",
                                           "port_range=50000-50100",
                                           "timeout=1.5 min",
                                           "heartbeat_timeout=never",
                                           "algorithm=ring",
                                           "addr=127.0.0.1:9\nifname=^docker,lo"};
    for (size_t i = 0; i < COUNT_OF(examples); i++)
        fuzz_seed(examples[i], strlen(examples[i]));
    for (setting_id id = 0; id < SETTING_COUNT; id++) {
        text seed = {0};
        text_add(&seed, "%s=%s", setting_rows[id].name, setting_rows[id].fallback);
        fuzz_seed(seed.chars, seed.length);
    }
}

/* A line for each of a config's settings. */
TARGET(settings, sow_settings, 1500) {
    char *typed = input_string(given), *rest = typed;
    const char *lines[8] = {0};
    for (size_t i = 0; rest && i < COUNT_OF(lines) - 1; i++)
        lines[i] = strsep(&rest, "\n");
    venue place;
    if (is_accepted(settings_load(&values, lines))) {
        for (setting_id id = 0; id < SETTING_COUNT; id++)
            retype(id);
        if (*values.of[SETTING_ADDR].text && is_accepted(venue_find(&values, NULL, &place)))
            REQUIRE(place.has_secret || place.loopback_only);
    }
    free(typed);
}

static void sow_ids(void) {
    allfold_unique_id id = {{'a', 'i', 'd', '1', 0xd8, 0x72, 2, [58] = 0xff, 0xff, 10, 0, 0, 1}};
    fuzz_seed(&id, sizeof id);
}

TARGET(unique_id, sow_ids, 2000) {
    static const settings none;
    allfold_unique_id id;
    venue place;
    input_take(&given, &id, sizeof id);
    if (is_accepted(venue_find(&none, &id, &place)))
        REQUIRE(place.has_secret && place.addresses.count > 0 &&
                place.addresses.count <= MOST_ADDRESSES && is_printable(place.name));
}
