/* What NCCL exports and allfold does not serve. Programs that import these must still load.
 *
 * They read no argument, and callers clean up their own, so none needs NCCL's parameter list. */
#include "report.h"

#define EXPORTED __attribute__((visibility("default")))

#define REFUSE(type, name, value, what)                                                            \
    EXPORTED type name(void) {                                                                     \
        return FAIL(value, "%s: allfold's NCCL layer does not serve %s", #name, what);             \
    }
#define UNSERVED(name, what) REFUSE(ncclResult_t, name, ncclInvalidUsage, what)

typedef struct team {
    int size, rank, stride;
} team;

/* clang-format off */
#define DEVICE "the device-side API"
UNSERVED(ncclDevCommCreate, DEVICE)
UNSERVED(ncclDevCommDestroy, DEVICE)
UNSERVED(ncclCommQueryProperties, DEVICE)
UNSERVED(ncclGetCftDeviceLeInfo, DEVICE)
UNSERVED(ncclGetLsaDevicePointer, DEVICE)
UNSERVED(ncclGetLsaMultimemDevicePointer, DEVICE)
UNSERVED(ncclGetMultimemDeviceLeInfo, DEVICE)
UNSERVED(ncclGetMultimemDevicePointer, DEVICE)
UNSERVED(ncclGetPeerDeviceLeInfo, DEVICE)
UNSERVED(ncclGetPeerDevicePointer, DEVICE)
UNSERVED(ncclGinBarrierCreateRequirement, DEVICE)
UNSERVED(ncclGinInboxA2ACreateRequirement, DEVICE)
UNSERVED(ncclGinOutboxCreateRequirement, DEVICE)
UNSERVED(ncclLLA2ACreateRequirement, DEVICE)
UNSERVED(ncclLsaBarrierCreateRequirement, DEVICE)
REFUSE(team, ncclTeamCft, (team){0}, DEVICE)
REFUSE(team, ncclTeamCftMultimem, (team){0}, DEVICE)
REFUSE(team, ncclTeamLsa, (team){0}, DEVICE)
REFUSE(team, ncclTeamRail, (team){0}, DEVICE)
REFUSE(team, ncclTeamWorld, (team){0}, DEVICE)
REFUSE(int, ncclLLA2ACalcSlots, -1, DEVICE)
REFUSE(int, ncclTeamRankToLsa, -1, DEVICE)
REFUSE(int, ncclTeamRankToWorld, -1, DEVICE)

#define ONE_SIDED "one-sided calls"
UNSERVED(ncclPutSignal, ONE_SIDED)
UNSERVED(ncclSignal, ONE_SIDED)
UNSERVED(ncclWaitSignal, ONE_SIDED)
UNSERVED(ncclWinGetUserPtr, ONE_SIDED)

#define CONFIGS "collectives with a config of their own"
UNSERVED(ncclAllGatherConfig, CONFIGS)
UNSERVED(ncclAllReduceConfig, CONFIGS)
UNSERVED(ncclAlltoAllConfig, CONFIGS)
UNSERVED(ncclBroadcastConfig, CONFIGS)
UNSERVED(ncclGatherConfig, CONFIGS)
UNSERVED(ncclReduceConfig, CONFIGS)
UNSERVED(ncclReduceScatterConfig, CONFIGS)
UNSERVED(ncclScatterConfig, CONFIGS)

#define GROWING "growing a communicator"
UNSERVED(ncclCommGetUniqueId, GROWING)
UNSERVED(ncclCommGrow, GROWING)

#define SUSPENDING "suspending a communicator"
UNSERVED(ncclCommMemStats, SUSPENDING)
UNSERVED(ncclCommResume, SUSPENDING)
UNSERVED(ncclCommSuspend, SUSPENDING)

#define ENCRYPTION "encryption"
UNSERVED(ncclSetEncryption, ENCRYPTION)

#define PARAMETERS "NCCL's parameters"
UNSERVED(ncclParamBind, PARAMETERS)
UNSERVED(ncclParamGet, PARAMETERS)
UNSERVED(ncclParamGetAllParameterKeys, PARAMETERS)
UNSERVED(ncclParamGetParameter, PARAMETERS)
UNSERVED(ncclParamGetStr, PARAMETERS)
UNSERVED(ncclParamGetI8, PARAMETERS)
UNSERVED(ncclParamGetI16, PARAMETERS)
UNSERVED(ncclParamGetI32, PARAMETERS)
UNSERVED(ncclParamGetI64, PARAMETERS)
UNSERVED(ncclParamGetU8, PARAMETERS)
UNSERVED(ncclParamGetU16, PARAMETERS)
UNSERVED(ncclParamGetU32, PARAMETERS)
UNSERVED(ncclParamGetU64, PARAMETERS)

/* There are no parameters to list, and NCCL_DEBUG is read afresh each time. */
EXPORTED void ncclParamDumpAll(void) {}
EXPORTED void ncclResetDebugInit(void) {}
/* clang-format on */
