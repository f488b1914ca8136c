/* What another process needs to map device memory, by either way. */
#ifndef ALLFOLD_TRANSPORT_CUDA_DEED_H
#define ALLFOLD_TRANSPORT_CUDA_DEED_H

#include "memory/holding.h"
#include "memory/share.h"
#include "net/locker.h"

/* It travels as it lies. */
typedef struct deed {
    uint32_t way;
    uint32_t pieces;
    uint64_t bytes;
    union {
        cuda_ipc_handle handle;
        locker_key key; /* to a descriptor for each piece, labelled with its size */
    };
} deed;

/* In the current context. A deed of cuda_vmm can be opened until `*kept` is destroyed. */
allfold_status deed_issue(uint32_t way, const share_piece *pieces, size_t count, deed *made,
                          locker **kept);

/* Maps the memory into the current context, without waiting for any stream. `*mapped` starts as
 * zeros, and must be released even after a failure. `patience` is with the issuer's process. */
allfold_status deed_open(const deed *self, int64_t patience, holding *mapped);

#endif
