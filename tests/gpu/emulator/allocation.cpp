/* Allocates and frees plain, pooled, managed and pinned memory, and shares plain memory by IPC. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>

#include "capture.h"
#include "memory.h"

/* The current context, for a call that a capture may forbid. */
static Result enter_unsafe(Context **context) {
    TRY(context_current(context));
    return capture_check_unsafe();
}

static Result allocate(Kind kind, Context *context, size_t bytes, Address *start) {
    REQUIRE(bytes > 0, INVALID_VALUE);
    Region region{kind, 0, bytes, context, nullptr};
    if (kind != Kind::HOST_ALLOCATED)
        TRY(backing_new(context->gpu, bytes, &region.backing));
    return region_map(region, start);
}

static Result allocate_here(Kind kind, size_t bytes, Address *start) {
    Context *context = nullptr;
    TRY(enter_unsafe(&context));
    return allocate(kind, context, bytes, start);
}

static Region *region_from(Address start, Kind kind) {
    Region *region = region_at(start);
    return region && region->start == start && region->kind == kind ? region : nullptr;
}

/* Waits for all work that could be using it. */
static Result release(Address start, Kind kind) {
    Context *context = nullptr;
    TRY(enter_unsafe(&context));
    const Region *before = region_from(start, kind);
    REQUIRE(before, INVALID_VALUE);
    if (before->backing)
        context_drain(before->context);
    else
        context_drain_all();
    Region *region = region_from(start, kind);
    REQUIRE(region, INVALID_VALUE);
    if (--region->openings == 0)
        region_remove(*region);
    return context->error;
}

API(cuMemAlloc_v2, (Address * start, size_t bytes), (start, bytes)) {
    return allocate_here(Kind::PLAIN, bytes, start);
}

API(cuMemAllocManaged, (Address * start, size_t bytes, unsigned), (start, bytes, 0)) {
    return allocate_here(Kind::MANAGED, bytes, start);
}

API(cuMemFree_v2, (Address start), (start)) {
    for (Kind kind : {Kind::POOLED, Kind::MANAGED})
        if (region_from(start, kind))
            return release(start, kind);
    return start ? release(start, Kind::PLAIN) : OK;
}

static Result open_for_pool(Stream *handle, Ref<Stream> *stream) {
    TRY(stream_open(handle, stream));
    if (!(*stream)->capture)
        return OK;
    report("allocation in a graph is not emulated");
    return NOT_SUPPORTED;
}

API(cuMemAllocAsync, (Address * start, size_t bytes, Stream *handle), (start, bytes, handle)) {
    Ref<Stream> stream;
    TRY(open_for_pool(handle, &stream));
    return allocate(Kind::POOLED, stream->context, bytes, start);
}

API(cuMemFreeAsync, (Address start, Stream *handle), (start, handle)) {
    Ref<Stream> stream;
    TRY(open_for_pool(handle, &stream));
    REQUIRE(region_from(start, Kind::POOLED) || region_from(start, Kind::PLAIN), INVALID_VALUE);
    stream_add(*stream, [start] {
        Locked locked;
        if (Region *region = region_at(start))
            region_remove(*region);
    });
    return OK;
}

API(cuMemHostAlloc, (Address * start, size_t bytes, unsigned), (start, bytes, 0)) {
    return allocate_here(Kind::HOST_ALLOCATED, bytes, start);
}

API(cuMemAllocHost_v2, (Address * start, size_t bytes), (start, bytes)) {
    return allocate_here(Kind::HOST_ALLOCATED, bytes, start);
}

API(cuMemFreeHost, (Address start), (start)) {
    return release(start, Kind::HOST_ALLOCATED);
}

API(cuMemHostRegister_v2, (Address start, size_t bytes, unsigned), (start, bytes, 0)) {
    Context *context = nullptr;
    TRY(enter_unsafe(&context));
    const size_t lead = start % PAGE_BYTES;
    REQUIRE(bytes > 0 && msync((void *)(start - lead), bytes + lead, MS_ASYNC) == 0, INVALID_VALUE);
    auto next = forever<Regions>().lower_bound(start);
    REQUIRE(!region_at(start) && (next == forever<Regions>().end() || next->first >= start + bytes),
            ALREADY_REGISTERED);
    region_add({Kind::HOST_REGISTERED, start, bytes, context, nullptr});
    return OK;
}

API(cuMemHostUnregister, (Address start), (start)) {
    REQUIRE(region_from(start, Kind::HOST_REGISTERED), NOT_REGISTERED);
    return release(start, Kind::HOST_REGISTERED);
}

API(cuMemHostGetDevicePointer_v2, (Address * address, Address host, unsigned flags),
    (address, host, flags)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    const Region *region = region_at(host);
    REQUIRE(flags == 0 && region && !region->backing, INVALID_VALUE);
    *address = host;
    return OK;
}

struct IpcHandle {
    int64_t process, descriptor;
    uint64_t inode, bytes, unused[4];
};

API(cuIpcGetMemHandle, (IpcHandle * handle, Address address), (handle, address)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    REQUIRE(settings.has_ipc, NOT_SUPPORTED);
    const Region *region = region_at(address);
    REQUIRE(region && region->kind == Kind::PLAIN, INVALID_VALUE);
    *handle = {getpid(), region->backing->descriptor, region->backing->inode, region->bytes, {}};
    return OK;
}

API(cuIpcOpenMemHandle_v2, (Address * start, IpcHandle handle, unsigned flags),
    (start, handle, flags)) {
    Region opened{Kind::OPENED, 0, handle.bytes, nullptr, nullptr};
    TRY(enter_unsafe(&opened.context));
    REQUIRE(settings.has_ipc, NOT_SUPPORTED);
    REQUIRE(flags == 1, INVALID_VALUE);
    REQUIRE(handle.process != getpid(), INVALID_CONTEXT);
    for (auto &[address, region] : forever<Regions>())
        if (region.kind == Kind::OPENED && region.context == opened.context &&
            region.backing->inode == handle.inode) {
            region.openings++;
            *start = address;
            return OK;
        }
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", int(handle.process), int(handle.descriptor));
    REQUIRE(backing_adopt(open(path, O_RDWR | O_CLOEXEC), &opened.backing) == OK &&
                opened.backing->inode == handle.inode,
            INVALID_HANDLE);
    REQUIRE(device_reaches(opened.context->gpu, opened.backing->gpu), PEER_UNSUPPORTED);
    return region_map(opened, start);
}

API(cuIpcCloseMemHandle, (Address start), (start)) {
    return release(start, Kind::OPENED);
}
