/* Reads the terms of the aggregation service. */
#include "topology/service.h"

#include "base/text.h"
#include "base/util.h"
#include "topology/fabric.h"

/* The default, without `values`. */
static int64_t read_number(const settings *values, setting_id id) {
    if (values)
        return values->of[id].number;
    int64_t number = 0;
    text typed = {0};
    text_add(&typed, "%s", setting_rows[id].fallback);
    setting_rows[id].parse(&setting_rows[id], typed.chars, &number);
    return number;
}

static service_terms read_terms(const settings *values, int64_t listed) {
    return (service_terms){.is_named = listed > 0,
                           .keeps_order = read_number(values, SETTING_REPRODUCIBLE),
                           .most_teams = (int)read_number(values, SETTING_AGG_GROUPS),
                           .trees = (int)MIN(listed, read_number(values, SETTING_AGG_TREES)),
                           .operations = (int)read_number(values, SETTING_AGG_OPERATIONS),
                           .depth = (int)read_number(values, SETTING_AGG_DEPTH),
                           .threshold = (size_t)read_number(values, SETTING_AGG_THRESHOLD),
                           .payload = (size_t)read_number(values, SETTING_AGG_PAYLOAD)};
}

service_terms service_read_terms(const settings *values) {
    return read_terms(values, values->of[SETTING_AGG].number);
}

service_terms service_imagine_terms(void) {
    return read_terms(NULL, 1);
}

bool service_applies(const fabric *joined) {
    return joined->service.is_named && !joined->on_gpus &&
           joined->group_counts[ALLFOLD_LEVEL_HOST] > 1;
}
