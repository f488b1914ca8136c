/* The names of the transports. */
#include "base/transports.h"

#define TRANSPORT_NAME(id, name, kind) #name,

const char *const transport_names[TRANSPORT_COUNT + 1] = {EACH_TRANSPORT(TRANSPORT_NAME)};
