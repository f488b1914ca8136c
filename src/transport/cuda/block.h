/* Device memory of the library's own, which other ranks of the host map. */
#ifndef ALLFOLD_TRANSPORT_CUDA_BLOCK_H
#define ALLFOLD_TRANSPORT_CUDA_BLOCK_H

#include "cuda/context.h"

typedef struct device_block device_block;

/* What another rank needs to map a block. It may travel as it lies. */
typedef struct block_pass {
    uint64_t words[24];
} block_pass;

/* In the current context, which has been entered. The contents are undefined. `way` is how other
 * processes will map it: ALLOW_CUDA_VMM, ALLOW_CUDA_IPC, or 0 if none will. */
allfold_status block_create(size_t bytes, uint32_t way, device_block **made);

allfold_status block_issue_pass(device_block *self, block_pass *pass);

/* Maps a block into the current context. It may be of this process too, and of another GPU if the
 * two have peer access. It never waits for a stream. */
allfold_status block_map(const block_pass *pass, device_block **mapped);

cuda_address block_address(const device_block *self);

/* Of either kind, or NULL. It leaves a chore, and those who still map the block may go on using it:
 * in another process, the driver keeps the pages for them. */
void block_destroy(device_block *self);

#endif
