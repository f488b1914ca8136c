/* What streams do besides kernels: copies, fills, writes, waits and host functions. */
#include <algorithm>
#include <cinttypes>
#include <cstring>

#include "memory.h"
#include "streams.h"

enum class Side { PAGEABLE, PINNED, DEVICE, INVALID };

/* A range may run on from one mapping into the next, but not out of any other allocation. */
static Side side_of(Address start, size_t bytes) {
    const Region *region = region_at(start);
    if (!region)
        return start < 16 * PAGE_BYTES ? Side::INVALID : Side::PAGEABLE;
    while (region && region->kind == Kind::MAPPED && region->readers &&
           start + bytes > region->start + region->bytes)
        region = region_at(region->start + region->bytes);
    if (!region || start + bytes > region->start + region->bytes ||
        (region->kind == Kind::MAPPED && !region->readers))
        return Side::INVALID;
    return region->backing ? Side::DEVICE : Side::PINNED;
}

/* Memory can go between the queueing of work and its turn, above all in a graph. */
static bool is_still(Side side, Context *context, Address start, size_t bytes) {
    Locked locked;
    if (side == Side::PAGEABLE || side_of(start, bytes) == side)
        return true;
    report("a stream touches %zu bytes at %#" PRIx64 ", which have been freed", bytes, start);
    context_fail(context, ILLEGAL_ADDRESS);
    return false;
}

/* As the real one may, it waits for the stream unless the memory lets the GPU work alone. */
API(cuMemcpyAsync, (Address to, Address from, size_t bytes, Stream *handle),
    (to, from, bytes, handle)) {
    constexpr size_t MOST_STAGED = 64 << 10;
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    if (bytes == 0)
        return OK;
    const Side target = side_of(to, bytes), source = side_of(from, bytes);
    REQUIRE(target != Side::INVALID && source != Side::INVALID, INVALID_VALUE);
    std::vector<char> staged;
    if (!stream->capture && source == Side::PAGEABLE && target == Side::DEVICE &&
        bytes <= MOST_STAGED)
        staged.assign((const char *)from, (const char *)from + bytes);
    stream_add(*stream, [=, context = stream->context] {
        if (is_still(target, context, to, bytes) && is_still(source, context, from, bytes))
            memmove((void *)to, staged.empty() ? (const char *)from : staged.data(), bytes);
    });
    const bool needs_host = target == Side::PAGEABLE || source == Side::PAGEABLE ||
                            (target == Side::PINNED && source == Side::PINNED);
    return needs_host && staged.empty() && !stream->capture ? stream_finish(*stream) : OK;
}

API(cuMemcpy, (Address to, Address from, size_t bytes), (to, from, bytes)) {
    Ref<Stream> stream;
    TRY(stream_find(nullptr, &stream));
    TRY(cuMemcpyAsync_body(to, from, bytes, nullptr));
    const bool returns_early =
        side_of(to, bytes) == Side::DEVICE && side_of(from, bytes) != Side::PINNED;
    return returns_early ? OK : stream_finish(*stream);
}

#define COPIES(name)                                                                               \
    API(name##_v2, (Address to, Address from, size_t bytes), (to, from, bytes)) {                  \
        return cuMemcpy_body(to, from, bytes);                                                     \
    }                                                                                              \
    API(name##Async_v2, (Address to, Address from, size_t bytes, Stream * handle),                 \
        (to, from, bytes, handle)) {                                                               \
        return cuMemcpyAsync_body(to, from, bytes, handle);                                        \
    }
COPIES(cuMemcpyHtoD)
COPIES(cuMemcpyDtoH)
COPIES(cuMemcpyDtoD)

template <class T> static Result fill(Address to, T value, size_t count, Stream *handle) {
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    if (count == 0)
        return OK;
    const Side side = side_of(to, count * sizeof value);
    REQUIRE((side == Side::DEVICE || side == Side::PINNED) && to % sizeof value == 0,
            INVALID_VALUE);
    stream_add(*stream, [=, context = stream->context] {
        if (is_still(side, context, to, count * sizeof value))
            std::fill_n((T *)to, count, value);
    });
    return OK;
}

API(cuMemsetD8Async, (Address to, uint8_t value, size_t count, Stream *handle),
    (to, value, count, handle)) {
    return fill(to, value, count, handle);
}

API(cuMemsetD32Async, (Address to, uint32_t value, size_t count, Stream *handle),
    (to, value, count, handle)) {
    return fill(to, value, count, handle);
}

API(cuMemsetD8_v2, (Address to, uint8_t value, size_t count), (to, value, count)) {
    return fill(to, value, count, nullptr);
}

enum { WAIT_32 = 1, WRITE_32 = 2, WAIT_64 = 4, WRITE_64 = 5 };
enum { AT_LEAST, EQUAL, ANY_BIT, NOT_ALL_BITS };

struct WordOperation {
    uint32_t kind;
    Address address;
    uint64_t value;
    uint32_t flags;
    uint64_t unused[2];

    size_t bytes() const {
        return kind == WAIT_64 || kind == WRITE_64 ? 8 : 4;
    }
    bool writes() const {
        return kind == WRITE_32 || kind == WRITE_64;
    }
};

template <class T> static bool is_met(T seen, T value, uint32_t condition) {
    switch (condition) {
    case AT_LEAST:
        return std::make_signed_t<T>(seen - value) >= 0;
    case EQUAL:
        return seen == value;
    case ANY_BIT:
        return (seen & value) != 0;
    default:
        return T(~(seen | value)) != 0;
    }
}

template <class T> static void perform(const WordOperation &operation, const Context *context) {
    T *word = (T *)operation.address;
    if (operation.writes())
        return __atomic_store_n(word, T(operation.value), __ATOMIC_RELEASE);
    Patience patience;
    while (context->error == OK &&
           !is_met<T>(__atomic_load_n(word, __ATOMIC_ACQUIRE), operation.value, operation.flags))
        patience.pause();
}

static Result check_operation(const WordOperation &operation, const Context *context) {
    const Reach reach = reach_of(context, operation.address);
    REQUIRE(operation.writes() || operation.kind == WAIT_32 || operation.kind == WAIT_64,
            INVALID_VALUE);
    REQUIRE(operation.flags <= (operation.writes() ? 1 : NOT_ALL_BITS), INVALID_VALUE);
    REQUIRE(operation.address % operation.bytes() == 0 && reach.holds(operation.address) &&
                region_at(operation.address)->kind != Kind::MANAGED,
            INVALID_VALUE);
    return OK;
}

API(cuStreamBatchMemOp_v2, (Stream * handle, unsigned count, const WordOperation *given, unsigned),
    (handle, count, given, 0)) {
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    REQUIRE(count > 0 && count < 256, INVALID_VALUE);
    std::vector<std::pair<WordOperation, Side>> operations;
    for (unsigned i = 0; i < count; i++) {
        TRY(check_operation(given[i], stream->context));
        operations.emplace_back(given[i], side_of(given[i].address, given[i].bytes()));
    }
    stream_add(*stream, [operations, context = stream->context] {
        for (const auto &[operation, side] : operations)
            if (context->error == OK &&
                is_still(side, context, operation.address, operation.bytes()))
                (operation.bytes() == 8 ? perform<uint64_t> : perform<uint32_t>)(operation,
                                                                                 context);
    });
    return OK;
}

#define WORD_OPERATION(name, kind, type)                                                           \
    API(name, (Stream * handle, Address address, type value, unsigned flags),                      \
        (handle, address, value, flags)) {                                                         \
        const WordOperation operation = {kind, address, value, flags, {}};                         \
        return cuStreamBatchMemOp_v2_body(handle, 1, &operation, 0);                               \
    }
WORD_OPERATION(cuStreamWaitValue32_v2, WAIT_32, uint32_t)
WORD_OPERATION(cuStreamWaitValue64_v2, WAIT_64, uint64_t)
WORD_OPERATION(cuStreamWriteValue32_v2, WRITE_32, uint32_t)
WORD_OPERATION(cuStreamWriteValue64_v2, WRITE_64, uint64_t)

API(cuLaunchHostFunc, (Stream * handle, void (*function)(void *), void *argument),
    (handle, function, argument)) {
    Ref<Stream> stream;
    TRY(stream_open(handle, &stream));
    stream_add(*stream, [=] {
        set_in_callback(true);
        function(argument);
        set_in_callback(false);
    });
    return OK;
}
