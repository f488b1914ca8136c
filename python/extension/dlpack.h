/* The binary interface of DLPack 1, as far as the extension uses it. */
#ifndef ALLFOLD_PYTHON_DLPACK_H
#define ALLFOLD_PYTHON_DLPACK_H

#include <stdint.h>

#define DLPACK_LEGACY_CAPSULE "dltensor"
#define DLPACK_CAPSULE "dltensor_versioned"
#define DLPACK_EXCHANGE_CAPSULE "dlpack_exchange_api"

enum { DLPACK_MAJOR = 1, DLPACK_READ_ONLY = 1, DLPACK_COPIED = 2, DLPACK_LEGACY_STREAM = 1 };
enum { DLPACK_CPU = 1, DLPACK_CUDA = 2, DLPACK_PINNED = 3, DLPACK_MANAGED = 13 };
enum {
    DLPACK_INT = 0,
    DLPACK_UINT = 1,
    DLPACK_FLOAT = 2,
    DLPACK_BFLOAT = 4,
    DLPACK_COMPLEX = 5,
    DLPACK_BOOL = 6,
    DLPACK_F8E4M3FN = 10,
    DLPACK_F8E5M2 = 12
};

typedef struct dlpack_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape;
    int64_t *strides; /* in elements; NULL: compact, the last axis fastest */
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct dlpack_legacy {
    dlpack_tensor tensor;
    void *owner;
    void (*deleter)(struct dlpack_legacy *self);
} dlpack_legacy;

typedef struct dlpack_managed {
    uint32_t major, minor;
    void *owner;
    void (*deleter)(struct dlpack_managed *self);
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_managed;

/* What a type offers as __dlpack_c_exchange_api__. Its functions return 0, or set an exception. */
typedef struct dlpack_exchange {
    uint32_t major, minor;
    void *older, *allocate;
    int (*lend)(void *object, dlpack_managed **lent); /* orders no streams */
    void *adopt, *describe;
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} dlpack_exchange;

#endif
