/* What the whole stand-in driver shares: results, settings, handles and the one lock. */
#ifndef ALLFOLD_TESTS_GPU_EMULATOR_PROCESS_H
#define ALLFOLD_TESTS_GPU_EMULATOR_PROCESS_H

#include <pthread.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <vector>

enum Result : int {
    OK = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    PEER_UNSUPPORTED = 217,
    OPERATING_SYSTEM = 304,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    PEER_ALREADY_ENABLED = 704,
    CONTEXT_DESTROYED = 709,
    ALREADY_REGISTERED = 712,
    NOT_REGISTERED = 713,
    MISALIGNED_ADDRESS = 716,
    LAUNCH_FAILED = 719,
    NOT_PERMITTED = 800,
    NOT_SUPPORTED = 801,
    CAPTURE_UNSUPPORTED = 900,
    CAPTURE_INVALIDATED = 901,
    CAPTURE_MERGE = 902,
    CAPTURE_UNMATCHED = 903,
    CAPTURE_UNJOINED = 904,
    CAPTURE_ISOLATION = 905,
    CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
    CAPTURE_WRONG_THREAD = 908
};

using Address = uint64_t;
template <class T> using Ref = std::shared_ptr<T>;

enum class Peers { SOUND, NONE, LOSSY, CORRUPT };

/* From the environment, at cuInit. docs/testing.md describes them. */
struct Settings {
    int gpus, multiprocessors;
    unsigned threads;
    size_t memory_bytes, garbage_bytes;
    Peers peers;
    int compute_mode;
    bool has_ipc, has_vmm_export, takes_empty_image, orders_rdma, logs;
};
extern Settings settings;

/* Never destroyed: threads of the device may outlive main. */
template <class T> T &forever() {
    static T *const one = new T();
    return *one;
}

/* The handles of one type that the program may use. */
template <class T> using Handles = std::map<const void *, Ref<T>>;

template <class T> T *handle_add(Ref<T> object) {
    return (forever<Handles<T>>()[object.get()] = object).get();
}

template <class T> Ref<T> handle_find(const T *handle) {
    auto found = forever<Handles<T>>().find(handle);
    return found == forever<Handles<T>>().end() ? nullptr : found->second;
}

template <class T> bool handle_remove(const T *handle) {
    return forever<Handles<T>>().erase(handle) > 0;
}

/* All state is under this lock, but for the contents of memory. */
extern pthread_mutex_t driver_lock;

struct Locked {
    Locked() {
        pthread_mutex_lock(&driver_lock);
    }
    ~Locked() {
        pthread_mutex_unlock(&driver_lock);
    }
};

/* Sleeps, without the lock, until the next announce. Says so if the call seems stuck. */
void await_change();
void announce();

/* Marks this thread as running a callback, which may not call the driver, or as done with it. */
void set_in_callback(bool is_in);

uint64_t next_id();
int64_t nanoseconds_now();
void report(const char *format, ...) __attribute__((format(printf, 1, 2)));

Result call_begin(const char *name);
Result call_end(const char *name, Result result);

/* Defines an exported function, whose body runs under the lock once the driver is initialised. */
#define API(name, parameters, arguments)                                                           \
    static Result name##_body parameters;                                                          \
    EXPORTED Result name parameters {                                                              \
        Result refusal = call_begin(#name);                                                        \
        if (refusal != OK)                                                                         \
            return refusal;                                                                        \
        Locked locked;                                                                             \
        return call_end(#name, name##_body arguments);                                             \
    }                                                                                              \
    static Result name##_body parameters

#define EXPORTED extern "C" __attribute__((visibility("default")))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        if (Result result_ = (call))                                                               \
            return result_;                                                                        \
    } while (0)

#define REQUIRE(condition, otherwise) TRY((condition) ? OK : (otherwise))

#endif
