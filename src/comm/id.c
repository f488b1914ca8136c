/* The public calls that make a unique id. */
#include <stdlib.h>

#include "comm/comm.h"
#include "control/startup/unique_id.h"

static allfold_status create(const allfold_config *config, settings *values,
                             allfold_unique_id *id) {
    if (config)
        TRY(comm_check_struct(config, sizeof *config, "ALLFOLD_CONFIG_INIT"));
    TRY(settings_load(values, config ? config->settings : NULL));
    return unique_id_create(values, id);
}

allfold_status allfold_unique_id_create_from_config(const allfold_config *config,
                                                    allfold_unique_id *id) {
    if (!id)
        return error_set(ALLFOLD_ERR_ARGUMENT, "allfold_unique_id_create: id is NULL");
    settings *values = malloc(sizeof *values);
    allfold_status status = values ? create(config, values, id) : error_no_memory();
    free(values);
    return status;
}

allfold_status allfold_unique_id_create(allfold_unique_id *id) {
    return allfold_unique_id_create_from_config(NULL, id);
}
