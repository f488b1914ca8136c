// Keeps the segments of PyTorch's CUDA allocator registered, so that tensors need no staging.
#pragma once

#include <allfold.h>

#include <cstdint>
#include <map>
#include <mutex>

namespace allfold_torch {

// An expandable segment is mapped and unmapped in ranges that do not correspond.
class Segments {
  public:
    void add(uintptr_t start, size_t bytes) {
        std::lock_guard locked(lock_);
        cut(start, start + bytes);
        enter(start, start + bytes);
    }

    void remove(uintptr_t start, size_t bytes) {
        std::lock_guard locked(lock_);
        cut(start, start + bytes);
    }

  private:
    // A range that allfold refuses stays staged.
    void enter(uintptr_t start, uintptr_t end) {
        if (start < end &&
            allfold_register(reinterpret_cast<void *>(start), end - start) == ALLFOLD_OK)
            starts_[end] = start;
    }

    void cut(uintptr_t start, uintptr_t end) {
        for (auto found = starts_.upper_bound(start); found != starts_.end() && found->second < end;
             found = starts_.upper_bound(start)) {
            auto [old_end, old_start] = *found;
            starts_.erase(found);
            allfold_deregister(reinterpret_cast<void *>(old_start));
            enter(old_start, start);
            enter(end, old_end);
        }
    }

    std::mutex lock_;
    std::map<uintptr_t, uintptr_t> starts_; // of the registered ranges, by their ends
};

// Starts following the allocator, which must be initialised. Later calls do nothing.
void register_segments();

} // namespace allfold_torch
