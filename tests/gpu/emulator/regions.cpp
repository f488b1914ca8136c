/* Keeps the map of memory, and answers questions about pointers. */
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "memory.h"

#define BACKING_NAME "emulated-gpu-"

std::atomic<uint64_t> reach_epoch;
static size_t used_bytes[MOST_GPUS];

static size_t whole_pages(size_t bytes) {
    return (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
}

Backing::~Backing() {
    close(descriptor);
    used_bytes[gpu] -= charged;
}

/* Only the two ends of a large one, because touching every page would be most of a test's time. */
static bool fill_with_garbage(int descriptor, size_t bytes) {
    static unsigned char garbage[16 * PAGE_BYTES];
    memset(garbage, 0x5b, sizeof garbage);
    for (size_t at = 0; at < bytes; at += sizeof garbage) {
        const bool is_near_end = at < settings.garbage_bytes || at + 2 * sizeof garbage >= bytes;
        if (is_near_end &&
            pwrite(descriptor, garbage, std::min(sizeof garbage, bytes - at), at) < 0)
            return false;
    }
    return true;
}

Result backing_adopt(int descriptor, Ref<Backing> *backing) {
    auto made = std::make_shared<Backing>();
    made->descriptor = descriptor;
    char path[64], target[128] = "";
    struct stat facts;
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    REQUIRE(fstat(descriptor, &facts) == 0 && readlink(path, target, sizeof target - 1) > 0,
            OPERATING_SYSTEM);
    const char *name = strstr(target, BACKING_NAME);
    REQUIRE(name, INVALID_VALUE);
    made->gpu = strtol(name + strlen(BACKING_NAME), nullptr, 10);
    made->bytes = facts.st_size;
    made->inode = facts.st_ino;
    *backing = made;
    return OK;
}

Result backing_new(int gpu, size_t bytes, Ref<Backing> *backing) {
    REQUIRE(bytes <= settings.memory_bytes - used_bytes[gpu], OUT_OF_MEMORY);
    char name[32];
    snprintf(name, sizeof name, BACKING_NAME "%d", gpu);
    bytes = whole_pages(bytes);
    TRY(backing_adopt(memfd_create(name, MFD_CLOEXEC), backing));
    Backing &made = **backing;
    REQUIRE(ftruncate(made.descriptor, bytes) == 0 && fill_with_garbage(made.descriptor, bytes),
            OUT_OF_MEMORY);
    made.bytes = made.charged = bytes;
    used_bytes[gpu] += bytes;
    return OK;
}

Region &region_add(Region region) {
    const Address start = region.start;
    region.id = next_id();
    return forever<Regions>()[start] = std::move(region);
}

/* A page that nothing may touch follows it. */
Result region_map(Region region, Address *start) {
    const size_t bytes = whole_pages(region.bytes);
    void *room =
        map_pages(nullptr, bytes + PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    REQUIRE(room != MAP_FAILED, OUT_OF_MEMORY);
    const int flags = MAP_FIXED | MAP_SHARED | (region.backing ? 0 : MAP_ANONYMOUS);
    if (map_pages(room, bytes, PROT_READ | PROT_WRITE, flags,
                  region.backing ? region.backing->descriptor : -1, 0) == MAP_FAILED) {
        munmap(room, bytes + PAGE_BYTES);
        return OUT_OF_MEMORY;
    }
    madvise(room, bytes, MADV_DONTFORK);
    *start = region.start = Address(room);
    region_add(std::move(region));
    return OK;
}

Region *region_at(Address address) {
    auto after = forever<Regions>().upper_bound(address);
    if (after == forever<Regions>().begin())
        return nullptr;
    Region &region = std::prev(after)->second;
    return address - region.start < region.bytes ? &region : nullptr;
}

void region_remove(Region &region) {
    const Address start = region.start;
    if (region.kind == Kind::MAPPED)
        (void)map_pages((void *)start, region.bytes, PROT_NONE,
                        MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    else if (region.kind != Kind::HOST_REGISTERED)
        munmap((void *)start, whole_pages(region.bytes) + PAGE_BYTES);
    forever<Regions>().erase(start);
    reach_epoch++;
}

void regions_drop(const Context *context) {
    for (auto at = forever<Regions>().begin(); at != forever<Regions>().end();) {
        Region &region = (at++)->second;
        if (region.context == context)
            region_remove(region);
    }
}

static bool is_reachable(const Region &region, const Context *context) {
    switch (region.kind) {
    case Kind::MAPPED:
        return region.readers >> context->gpu & 1;
    case Kind::POOLED:
        return region.backing->gpu == context->gpu;
    case Kind::PLAIN:
    case Kind::OPENED:
        return region.context == context || context->peers.count(region.context->id) > 0;
    default:
        return true;
    }
}

Reach reach_of(const Context *context, Address address) {
    const Region *region = region_at(address);
    if (!region || !is_reachable(*region, context))
        return {};
    return {region->start, region->start + region->bytes,
            region->kind != Kind::MAPPED || (region->writers >> context->gpu & 1),
            region->backing && region->kind != Kind::MANAGED &&
                region->backing->gpu != context->gpu};
}

API(cuMemGetInfo_v2, (size_t * free_bytes, size_t *total), (free_bytes, total)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    *total = settings.memory_bytes;
    *free_bytes = *total - used_bytes[context->gpu];
    return OK;
}

API(cuMemGetAddressRange_v2, (Address * start, size_t *bytes, Address address),
    (start, bytes, address)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    const Region *region = region_at(address);
    REQUIRE(region, NOT_FOUND);
    if (start)
        *start = region->start;
    if (bytes)
        *bytes = region->bytes;
    return OK;
}

template <class T> static Result answer(void *to, T value) {
    memcpy(to, &value, sizeof value);
    return OK;
}

/* For mapped memory it is the whole reservation. */
static std::pair<Address, size_t> range_of(const Region &region) {
    if (region.kind == Kind::MAPPED)
        return *std::prev(forever<Reservations>().upper_bound(region.start));
    return {region.start, region.bytes};
}

static int ordinal_of(const Region &region) {
    const int own = region.backing ? device_ordinal(region.backing->gpu) : -1;
    return own >= 0 ? own : region.context ? device_ordinal(region.context->gpu) : 0;
}

static Result describe(void *to, int attribute, Address address) {
    const Region unknown, *found = region_at(address), &region = found ? *found : unknown;
    const Context *context = context_top();
    const bool is_managed = region.kind == Kind::MANAGED;
    switch (attribute) {
    case 1:
        return answer(to, Address(region.kind == Kind::POOLED ? nullptr : region.context));
    case 2: /* the type of memory */
        return answer<unsigned>(to, !found ? 0 : region.backing ? 2 : 1);
    case 3: /* the address for kernels */
        return answer(to, found && (!context || is_reachable(region, context)) ? address : 0);
    case 4: /* and for the host */
        return answer(to, !region.backing || is_managed ? address : 0);
    case 7:
        return answer(to, region.id);
    case 8:
        return answer<unsigned>(to, is_managed);
    case 9:
        return answer(to, found ? ordinal_of(region) : -2);
    case 10: /* whether cuIpcGetMemHandle takes it */
        return answer<unsigned>(to, found && region.kind == Kind::PLAIN);
    case 11:
        return answer(to, range_of(region).first);
    case 12:
        return answer(to, range_of(region).second);
    case 13: /* whether it is mapped */
        return answer<unsigned>(to, found != nullptr);
    case 14: /* the types of handle that it can be exported as */
        return answer<unsigned>(to, region.backing && region.backing->is_exportable);
    case 18: /* the mapping */
        return answer(to, region.bytes);
    case 19:
        return answer(to, region.start);
    case 20: /* the memory behind it */
        return answer(to, region.backing ? region.backing->inode : region.id);
    default:
        report("pointer attribute %d is not emulated", attribute);
        return INVALID_VALUE;
    }
}

API(cuPointerGetAttributes, (unsigned count, const int *attributes, void **to, Address address),
    (count, attributes, to, address)) {
    for (unsigned i = 0; i < count; i++)
        TRY(describe(to[i], attributes[i], address));
    return OK;
}

API(cuPointerGetAttribute, (void *to, int attribute, Address address), (to, attribute, address)) {
    REQUIRE(region_at(address), INVALID_VALUE);
    return describe(to, attribute, address);
}
