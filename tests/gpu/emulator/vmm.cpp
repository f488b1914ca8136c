/* Virtual memory management: memory, addresses and access, each made apart. */
#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "memory.h"

enum { PINNED = 1, ON_DEVICE = 1, AS_DESCRIPTOR = 1, MAY_READ = 1, MAY_WRITE = 2 };

struct Location {
    int type, ordinal;
};

struct Properties {
    int type, handle_types;
    Location location;
    uint64_t unused[2];
};

struct Access {
    Location location;
    int flags;
};

struct Allocation {
    Ref<Backing> backing;
    int references = 0;
};

using Allocations = std::map<uint64_t, Allocation>;

static Result gpu_at(Location location, int *gpu) {
    REQUIRE(location.type == ON_DEVICE, INVALID_VALUE);
    return device_gpu(location.ordinal, gpu);
}

static Result backing_of(uint64_t handle, Ref<Backing> *backing) {
    auto found = forever<Allocations>().find(handle);
    REQUIRE(found != forever<Allocations>().end(), INVALID_VALUE);
    *backing = found->second.backing;
    return OK;
}

static uint64_t retain(uint64_t handle, const Ref<Backing> &backing) {
    Allocation &allocation = forever<Allocations>()[handle];
    allocation.backing = backing;
    allocation.references++;
    return handle;
}

API(cuMemGetAllocationGranularity, (size_t * bytes, const Properties *wanted, int),
    (bytes, wanted, 0)) {
    int gpu = 0;
    TRY(gpu_at(wanted->location, &gpu));
    *bytes = GRANULE_BYTES;
    return OK;
}

API(cuMemCreate, (uint64_t * handle, size_t bytes, const Properties *wanted, uint64_t flags),
    (handle, bytes, wanted, flags)) {
    int gpu = 0;
    Ref<Backing> backing;
    TRY(gpu_at(wanted->location, &gpu));
    REQUIRE(wanted->type == PINNED && flags == 0 && bytes > 0 && bytes % GRANULE_BYTES == 0,
            INVALID_VALUE);
    REQUIRE((wanted->handle_types & ~AS_DESCRIPTOR) == 0, NOT_PERMITTED);
    TRY(backing_new(gpu, bytes, &backing));
    backing->is_exportable = wanted->handle_types == AS_DESCRIPTOR;
    *handle = retain(next_id(), backing);
    return OK;
}

API(cuMemGetAllocationPropertiesFromHandle, (Properties * properties, uint64_t handle),
    (properties, handle)) {
    Ref<Backing> backing;
    TRY(backing_of(handle, &backing));
    *properties = {PINNED, backing->is_exportable, {ON_DEVICE, device_ordinal(backing->gpu)}, {}};
    return OK;
}

API(cuMemRetainAllocationHandle, (uint64_t * handle, Address address), (handle, address)) {
    const Region *region = region_at(address);
    REQUIRE(region && region->kind == Kind::MAPPED, INVALID_VALUE);
    *handle = retain(region->handle, region->backing);
    return OK;
}

API(cuMemRelease, (uint64_t handle), (handle)) {
    Ref<Backing> backing;
    TRY(backing_of(handle, &backing));
    if (--forever<Allocations>()[handle].references == 0)
        forever<Allocations>().erase(handle);
    return OK;
}

API(cuMemExportToShareableHandle, (int *descriptor, uint64_t handle, int type, uint64_t flags),
    (descriptor, handle, type, flags)) {
    Ref<Backing> backing;
    TRY(backing_of(handle, &backing));
    REQUIRE(type == AS_DESCRIPTOR && flags == 0 && backing->is_exportable, INVALID_VALUE);
    REQUIRE(settings.has_vmm_export, NOT_SUPPORTED);
    *descriptor = fcntl(backing->descriptor, F_DUPFD_CLOEXEC, 0);
    return *descriptor >= 0 ? OK : OPERATING_SYSTEM;
}

API(cuMemImportFromShareableHandle, (uint64_t * handle, intptr_t descriptor, int type),
    (handle, descriptor, type)) {
    Ref<Backing> backing;
    REQUIRE(type == AS_DESCRIPTOR, INVALID_VALUE);
    REQUIRE(settings.has_vmm_export, NOT_SUPPORTED);
    TRY(backing_adopt(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), &backing));
    *handle = retain(next_id(), backing);
    return OK;
}

API(cuMemAddressReserve, (Address * start, size_t bytes, size_t alignment, Address, uint64_t flags),
    (start, bytes, alignment, 0, flags)) {
    REQUIRE(bytes > 0 && bytes % GRANULE_BYTES == 0 && (alignment & (alignment - 1)) == 0 &&
                flags == 0,
            INVALID_VALUE);
    alignment = std::max(alignment, GRANULE_BYTES);
    void *room =
        map_pages(nullptr, bytes + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(room != MAP_FAILED, OUT_OF_MEMORY);
    const size_t lead = -Address(room) % alignment;
    *start = Address(room) + lead;
    if (lead > 0)
        munmap(room, lead);
    munmap((void *)(*start + bytes), alignment - lead);
    forever<Reservations>()[*start] = bytes;
    return OK;
}

static bool is_vacant(Address start, size_t bytes) {
    auto next = forever<Regions>().lower_bound(start);
    return !region_at(start) && (next == forever<Regions>().end() || next->first >= start + bytes);
}

API(cuMemAddressFree, (Address start, size_t bytes), (start, bytes)) {
    auto found = forever<Reservations>().find(start);
    REQUIRE(found != forever<Reservations>().end() && found->second == bytes &&
                is_vacant(start, bytes),
            INVALID_VALUE);
    forever<Reservations>().erase(found);
    munmap((void *)start, bytes);
    return OK;
}

static bool is_reserved(Address start, size_t bytes) {
    auto after = forever<Reservations>().upper_bound(start);
    return after != forever<Reservations>().begin() &&
           start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

API(cuMemMap, (Address start, size_t bytes, size_t offset, uint64_t handle, uint64_t flags),
    (start, bytes, offset, handle, flags)) {
    Region region{Kind::MAPPED, start, bytes, nullptr, nullptr};
    region.handle = handle;
    TRY(backing_of(handle, &region.backing));
    REQUIRE(flags == 0 && start % GRANULE_BYTES == 0 && is_reserved(start, bytes) &&
                is_vacant(start, bytes),
            INVALID_VALUE);
    REQUIRE(offset == 0 && bytes == region.backing->bytes, NOT_SUPPORTED);
    REQUIRE(map_pages((void *)start, bytes, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED,
                      region.backing->descriptor, 0) != MAP_FAILED,
            OUT_OF_MEMORY);
    madvise((void *)start, bytes, MADV_DONTFORK);
    region_add(region);
    return OK;
}

/* The range must be whole mappings, with no gap. */
static Result mappings_in(Address start, size_t bytes, std::vector<Region *> *mappings) {
    for (Address at = start; at != start + bytes; at += mappings->back()->bytes) {
        Region *region = region_at(at);
        REQUIRE(region && region->kind == Kind::MAPPED && region->start == at &&
                    at + region->bytes <= start + bytes,
                INVALID_VALUE);
        mappings->push_back(region);
    }
    return mappings->empty() ? INVALID_VALUE : OK;
}

/* It does not wait for work that uses the memory. */
API(cuMemUnmap, (Address start, size_t bytes), (start, bytes)) {
    std::vector<Region *> mappings;
    TRY(mappings_in(start, bytes, &mappings));
    for (Region *region : mappings)
        region_remove(*region);
    return OK;
}

API(cuMemSetAccess, (Address start, size_t bytes, const Access *grants, size_t count),
    (start, bytes, grants, count)) {
    std::vector<Region *> mappings;
    TRY(mappings_in(start, bytes, &mappings));
    reach_epoch++;
    for (const Access *grant = grants; grant < grants + count; grant++) {
        int gpu = 0;
        TRY(gpu_at(grant->location, &gpu));
        const uint32_t bit = 1U << gpu;
        for (Region *region : mappings) {
            REQUIRE(device_reaches(gpu, region->backing->gpu), INVALID_DEVICE);
            region->readers = (region->readers & ~bit) | (grant->flags & MAY_READ ? bit : 0);
            region->writers = (region->writers & ~bit) | (grant->flags & MAY_WRITE ? bit : 0);
        }
    }
    return OK;
}
