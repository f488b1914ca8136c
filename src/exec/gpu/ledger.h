/* A rank's turns. */
#ifndef ALLFOLD_EXEC_GPU_LEDGER_H
#define ALLFOLD_EXEC_GPU_LEDGER_H

#include "exec/gpu/turn.h"

typedef struct ledger {
    _Atomic uint32_t newest;
} ledger;

#endif
