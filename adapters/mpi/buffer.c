/* Finds where a buffer's blocks lie, and copies those that allfold cannot use in place. */
#include "buffer.h"

#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "device.h"
#include "job.h"

/* Larger elements are packed without a look at whether that is needed. */
enum { LARGEST_TRIED = 1 << 20 };

/* ---- Derived types ---- */

/* A type without gaps may still list its bytes in another order, or twice. Packing each digit of
 * their positions shows that, however the type was constructed. */
static bool keeps_order(MPI_Datatype type, int size) {
    unsigned char *digits = malloc(2 * (size_t)size);
    bool is_kept = digits != NULL;
    for (int shift = 0; is_kept && size >> shift > 0; shift += CHAR_BIT) {
        for (int i = 0; i < size; i++)
            digits[i] = (unsigned char)(i >> shift);
        is_kept =
            PMPI_Pack(digits, 1, type, digits + size, size, &(int){0}, job.quiet) == MPI_SUCCESS &&
            memcmp(digits, digits + size, size) == 0;
    }
    free(digits);
    return is_kept;
}

static bool is_dense(MPI_Datatype type, int size) {
    void *answer = NULL;
    int is_known = 0;
    PMPI_Type_get_attr(type, job.type_key, &answer, &is_known);
    if (is_known)
        return answer != NULL;
    MPI_Aint first = 0, span = 0;
    PMPI_Type_get_true_extent(type, &first, &span);
    answer = first == 0 && span == size && keeps_order(type, size) ? &job : NULL;
    PMPI_Type_set_attr(type, job.type_key, answer);
    return answer != NULL;
}

layout buffer_inspect(MPI_Datatype type, bool *is_valid) {
    MPI_Count size = 0;
    MPI_Aint lower = 0, extent = 0;
    *is_valid = type != MPI_DATATYPE_NULL && PMPI_Type_size_x(type, &size) == MPI_SUCCESS &&
                PMPI_Type_get_extent(type, &lower, &extent) == MPI_SUCCESS;
    return (layout){size, extent,
                    size == 0 ||
                        (size == extent && size <= LARGEST_TRIED && is_dense(type, (int)size))};
}

/* ---- Blocks ---- */

/* In elements from `address`. `before` counts those of all earlier blocks. */
static MPI_Aint place_of(const buffer *self, int block, MPI_Aint before) {
    if (!self->displacements)
        return before;
    return self->is_wide ? ((const MPI_Aint *)self->displacements)[block]
                         : ((const int *)self->displacements)[block];
}

/* Displacements may be negative, and those of empty blocks anything. */
bool buffer_list_blocks(buffer *self) {
    MPI_Aint lowest = 0, before = 0;
    for (int block = 0; block < self->blocks; block++) {
        MPI_Count count = buffer_count(self, block);
        if (count < 0)
            return false;
        MPI_Aint place = place_of(self, block, before);
        if (count > 0 && (before == 0 || place < lowest))
            lowest = place;
        before += count;
    }
    self->data = self->address + lowest * self->layout.extent;
    self->total = before * self->units;
    before = 0;
    for (size_t block = 0, end = 0; block < (size_t)self->blocks; block++) {
        MPI_Count count = buffer_count(self, (int)block);
        self->lengths[block] = count * self->units;
        self->offsets[block] =
            count > 0 ? (place_of(self, (int)block, before) - lowest) * self->units : end;
        end = self->offsets[block] + self->lengths[block];
        before += count;
    }
    return true;
}

bool buffer_stage(buffer *self) {
    for (size_t block = 0, end = 0; self->counts && block < (size_t)self->blocks; block++) {
        self->offsets[block] = end;
        end += self->lengths[block];
    }
    self->data = malloc(self->total * self->unit_bytes);
    return self->data != NULL;
}

/* ---- Copies ---- */

typedef struct stretch {
    char *own, *staged;
    MPI_Count count;
} stretch;

static MPI_Datatype make_bytes_type(size_t bytes) {
    enum { CHUNK = 1 << 30 };
    MPI_Datatype types[2] = {MPI_DATATYPE_NULL, MPI_BYTE}, whole = MPI_DATATYPE_NULL;
    int counts[2] = {(int)(bytes / CHUNK), (int)(bytes % CHUNK)};
    MPI_Aint places[2] = {0, (MPI_Aint)bytes - counts[1]};
    PMPI_Type_contiguous(CHUNK, MPI_BYTE, &types[0]);
    PMPI_Type_create_struct(2, counts, places, types, &whole);
    PMPI_Type_commit(&whole);
    PMPI_Type_free(&types[0]);
    return whole;
}

#if MPI_VERSION >= 4
#define SENDRECV PMPI_Sendrecv_c
#else
#define SENDRECV PMPI_Sendrecv
#endif

/* For what MPI_Pack refuses: more bytes than an int counts, and in MPICH, MPI_BOTTOM. */
static int send_to_self(stretch at, MPI_Datatype type, size_t bytes, direction way) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    MPI_Datatype plain = make_bytes_type(bytes);
    pthread_mutex_lock(&lock);
    int code = way == TO_STAGE ? SENDRECV(at.own, at.count, type, job.rank, TAG_COPY, at.staged, 1,
                                          plain, job.rank, TAG_COPY, job.quiet, MPI_STATUS_IGNORE)
                               : SENDRECV(at.staged, 1, plain, job.rank, TAG_COPY, at.own, at.count,
                                          type, job.rank, TAG_COPY, job.quiet, MPI_STATUS_IGNORE);
    pthread_mutex_unlock(&lock);
    PMPI_Type_free(&plain);
    return code;
}

static bool pack(stretch at, MPI_Datatype type, size_t bytes, direction way) {
    int position = 0;
    if (bytes > INT_MAX || at.own == MPI_BOTTOM)
        return send_to_self(at, type, bytes, way) == MPI_SUCCESS;
    if (way == TO_STAGE)
        return PMPI_Pack(at.own, (int)at.count, type, at.staged, (int)bytes, &position,
                         job.quiet) == MPI_SUCCESS;
    return PMPI_Unpack(at.staged, (int)bytes, &position, at.own, (int)at.count, type, job.quiet) ==
           MPI_SUCCESS;
}

/* Between packed pairs of a value and an int, and allfold's, whose halves are equally long. The
 * padding of the program's own pairs is not the layer's to read or write. */
static void pad_pairs(char *pairs, size_t count, size_t size, size_t padded, direction way) {
    size_t value = size - sizeof(int);
    for (size_t done = 0; done < count; done++) {
        size_t i = way == TO_STAGE ? count - 1 - done : done;
        char *tight = pairs + i * size, *loose = pairs + i * padded;
        if (way == TO_STAGE) {
            memmove(loose + padded / 2, tight + value, sizeof(int));
            memmove(loose, tight, value);
        } else {
            memmove(tight, loose, value);
            memmove(tight + value, loose + padded / 2, sizeof(int));
        }
    }
}

static bool copy_stretch(const buffer *self, stretch at, direction way) {
    size_t size = self->layout.size, padded = self->units * self->unit_bytes;
    size_t bytes = at.count * size;
    if (bytes == 0)
        return true;
    if (self->layout.is_dense) {
        char *to = way == TO_STAGE ? at.staged : at.own,
             *from = way == TO_STAGE ? at.own : at.staged;
        if (allfold_memory_of(at.own, NULL) == ALLFOLD_CUDA)
            return device_copy(to, from, bytes, at.own);
        memmove(to, from, bytes);
        return true;
    }
    if (padded != size && way == FROM_STAGE)
        pad_pairs(at.staged, at.count, size, padded, way);
    bool is_copied = pack(at, self->type, bytes, way);
    if (padded != size && way == TO_STAGE)
        pad_pairs(at.staged, at.count, size, padded, way);
    return is_copied;
}

bool buffer_copy(const buffer *self, direction way) {
    MPI_Aint before = 0;
    for (int block = 0; block < self->blocks; block++) {
        stretch at = {self->address + place_of(self, block, before) * self->layout.extent,
                      self->data + before * self->units * self->unit_bytes,
                      buffer_count(self, block)};
        if (!copy_stretch(self, at, way))
            return false;
        before += at.count;
    }
    return true;
}
