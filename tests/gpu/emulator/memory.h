/* The memory that the driver knows, and who may reach it. */
#ifndef ALLFOLD_TESTS_GPU_EMULATOR_MEMORY_H
#define ALLFOLD_TESTS_GPU_EMULATOR_MEMORY_H

#include <sys/mman.h>

#include "devices.h"

#ifdef __SANITIZE_THREAD__
using Annotation = void(const char *file, int line);
extern "C" Annotation AnnotateIgnoreSyncBegin, AnnotateIgnoreSyncEnd, AnnotateIgnoreReadsBegin,
    AnnotateIgnoreReadsEnd, AnnotateIgnoreWritesBegin, AnnotateIgnoreWritesEnd;
#define ANNOTATE(function) function(__FILE__, __LINE__)
#else
#define ANNOTATE(function)
#endif

/* TSan takes mapping for writing. A kernel learns of a mapping through the process that lent the
 * memory, which TSan cannot see. */
inline void *map_pages(void *start, size_t bytes, int access, int flags, int descriptor,
                       off_t offset) {
    ANNOTATE(AnnotateIgnoreWritesBegin);
    void *mapped = mmap(start, bytes, access, flags, descriptor, offset);
    ANNOTATE(AnnotateIgnoreWritesEnd);
    return mapped;
}

constexpr size_t PAGE_BYTES = 4096, GRANULE_BYTES = 2 << 20;

/* Device memory is a file, so that other processes can map it. */
struct Backing {
    int descriptor = -1, gpu = 0;
    size_t bytes = 0;
    size_t charged = 0; /* to this process's share of the GPU */
    uint64_t inode = 0;
    bool is_exportable = false;
    ~Backing();
};

Result backing_new(int gpu, size_t bytes, Ref<Backing> *backing);
/* Takes over a descriptor of another's backing. */
Result backing_adopt(int descriptor, Ref<Backing> *backing);

enum class Kind { PLAIN, POOLED, MANAGED, OPENED, MAPPED, HOST_ALLOCATED, HOST_REGISTERED };

struct Region {
    Kind kind = Kind::PLAIN;
    Address start = 0;
    size_t bytes = 0;
    Context *context = nullptr; /* null for MAPPED */
    Ref<Backing> backing;       /* null on the host */
    uint64_t id = 0;
    unsigned openings = 1;             /* OPENED */
    uint32_t readers = 0, writers = 0; /* MAPPED: a bit for each GPU */
    uint64_t handle = 0;               /* MAPPED */
};

using Regions = std::map<Address, Region>;
using Reservations = std::map<Address, size_t>;

Region &region_add(Region region);
/* Maps the backing, or else fresh host memory, wherever there is room. */
Result region_map(Region region, Address *start);
Region *region_at(Address address);
void region_remove(Region &region);
void regions_drop(const Context *context);

/* What kernels of a context may do with the region that holds an address. */
struct Reach {
    Address start = 0, end = 0;
    bool is_writable = false, is_on_peer = false;

    bool holds(Address address) const {
        return address >= start && address < end;
    }
};
Reach reach_of(const Context *context, Address address);

/* Goes up when a Reach may have become wrong. */
extern std::atomic<uint64_t> reach_epoch;

#endif
