// Keeps the segments of PyTorch's CUDA allocator registered, so that tensors need no staging.
#include "segments.h"

#include <c10/util/Exception.h>

#ifdef ALLFOLD_TORCH_CUDA_HEADERS
#include <c10/cuda/CUDACachingAllocator.h>
#endif

namespace allfold_torch {

#ifdef ALLFOLD_TORCH_CUDA_HEADERS

namespace caching = c10::cuda::CUDACachingAllocator;

// The allocator calls the tracker under its lock, so it is never called under that of `segments`.
// A segment that is freed just after the snapshot stays registered, which allfold tolerates.
static void follow_allocator() {
    if (caching::name() != "native")
        return;
    auto segments = std::make_shared<Segments>();
    caching::attachAllocatorTraceTracker([segments](const caching::TraceEntry &entry) {
        using Entry = caching::TraceEntry;
        if (entry.action_ == Entry::SEGMENT_ALLOC || entry.action_ == Entry::SEGMENT_MAP)
            segments->add(entry.addr_, entry.size_);
        else if (entry.action_ == Entry::SEGMENT_FREE || entry.action_ == Entry::SEGMENT_UNMAP)
            segments->remove(entry.addr_, entry.size_);
    });
    for (const caching::SegmentInfo &segment : caching::snapshot().segments)
        segments->add(segment.address, segment.total_size);
}

#else

static void follow_allocator() {
    TORCH_WARN(
        "allfold: CUDA tensors are staged, which is slower, since no CUDA headers were found "
        "when the backend was built. Set CUDA_HOME, or install triton, which has them.");
}

#endif

void register_segments() {
    static std::once_flag once;
    std::call_once(once, follow_allocator);
}

} // namespace allfold_torch
