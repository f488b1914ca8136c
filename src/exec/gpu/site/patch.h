/* What the probe kernel writes and checks. Device code includes this. */
#ifndef ALLFOLD_EXEC_GPU_SITE_PATCH_H
#define ALLFOLD_EXEC_GPU_SITE_PATCH_H

#include <stdint.h>

enum { PATCH_BYTES = 16 << 10 };

/* One block's work. */
typedef struct patch {
    uint64_t address;
    uint64_t seed;
    uint32_t checks;  /* else it writes */
    uint32_t verdict; /* of a check; it starts as 0, so a kernel that never ran has not passed */
} patch;

enum { PATCH_RIGHT = 1, PATCH_WRONG = 2 };

#endif
