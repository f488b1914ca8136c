/* Runs a kernel's blocks on threads, and serves the device code meanwhile. */
#include "grid.h"

#include <csetjmp>
#include <cstdlib>
#include <cstring>

#include "memory.h"
#include "tasks.h"

namespace {

struct Share {
    const void *key;
    char *memory;
    size_t bytes;
};

struct Block {
    const Grid &grid;
    unsigned index;
    unsigned unfinished = grid.threads; /* under the driver's lock; the rest under the block's */
    unsigned running = grid.threads, arrived = 0, votes = 0, outcome = 0, round = 0;
    pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t released = PTHREAD_COND_INITIALIZER;
    std::vector<Share> shares{};

    ~Block() {
        for (const Share &share : shares)
            free(share.memory);
    }

    void release_if_complete() {
        if (arrived == 0 || arrived < running)
            return;
        outcome = votes;
        arrived = votes = 0;
        round++;
        pthread_cond_broadcast(&released);
    }
};

struct DeviceThread {
    Block &block;
    jmp_buf way_out{};
    Patience patience{};
    std::vector<Share> shares{};
    std::vector<Reach> reaches{};
    uint64_t epoch = 0;
};

__thread DeviceThread *device_thread __attribute__((tls_model("initial-exec")));
int resident_blocks[MOST_GPUS];

/* Device code has no destructors to skip. */
void leave_if_failed() {
    if (device_thread->block.grid.context->error != OK)
        longjmp(device_thread->way_out, 1); // NOLINT(cert-err52-cpp)
}

[[noreturn]] void fault(Result error, const char *deed, const void *address) {
    const Block &block = device_thread->block;
    {
        Locked locked;
        if (block.grid.context->error == OK)
            report("block %u of %s %s %p", block.index, block.grid.kernel->name, deed, address);
        context_fail(block.grid.context, error);
    }
    longjmp(device_thread->way_out, 1); // NOLINT(cert-err52-cpp)
}

__attribute__((noinline)) void run_kernel(DeviceThread &self) {
    if (setjmp(self.way_out) == 0) // NOLINT(cert-err52-cpp)
        self.block.grid.kernel->run(self.block.grid.parameters.data());
}

void run_thread(Block &block, unsigned index) {
    const Grid &grid = block.grid;
    DeviceThread self{block};
    emulator::place = {
        {index, 0, 0}, {block.index, 0, 0}, {grid.threads, 1, 1}, {grid.blocks, 1, 1}};
    device_thread = &self;
    run_kernel(self);
    device_thread = nullptr;
    pthread_mutex_lock(&block.lock);
    block.running--;
    block.release_if_complete();
    pthread_mutex_unlock(&block.lock);
}

/* Shared memory, or the stack. */
bool is_private(Address address) {
    for (const Share &share : device_thread->shares)
        if (address - Address(share.memory) < share.bytes)
            return true;
    return address >= Address(__builtin_frame_address(0)) && address < Address(device_thread);
}

/* TSan must not see this use of the lock, which would order blocks that the kernel does not. */
Reach look_up_unseen(const Context *context, Address address) {
    ANNOTATE(AnnotateIgnoreSyncBegin);
    ANNOTATE(AnnotateIgnoreReadsBegin);
    pthread_mutex_lock(&driver_lock);
    const Reach reach = reach_of(context, address);
    pthread_mutex_unlock(&driver_lock);
    ANNOTATE(AnnotateIgnoreReadsEnd);
    ANNOTATE(AnnotateIgnoreSyncEnd);
    return reach;
}

Reach find_reach(Address address) {
    DeviceThread &self = *device_thread;
    const uint64_t epoch = reach_epoch.load(std::memory_order_relaxed);
    if (self.epoch != epoch)
        self.reaches.clear();
    self.epoch = epoch;
    for (const Reach &reach : self.reaches)
        if (reach.holds(address))
            return reach;
    if (is_private(address))
        return {address, address + 16, true, false};
    return self.reaches.emplace_back(look_up_unseen(self.block.grid.context, address));
}

} // namespace

__thread emulator::Place emulator::place;

void grid_run(const Grid &grid) {
    int &resident = resident_blocks[grid.context->gpu];
    unsigned unfinished = 0;
    Locked locked;
    for (unsigned index = 0; index < grid.blocks; index++) {
        while (resident == settings.multiprocessors * BLOCKS_A_MULTIPROCESSOR &&
               grid.context->error == OK)
            await_change();
        if (grid.context->error != OK)
            break;
        resident++;
        unfinished++;
        Ref<Block> block(new Block{grid, index});
        for (unsigned thread = 0; thread < grid.threads; thread++)
            thread_run([block, thread, &resident, &unfinished] {
                run_thread(*block, thread);
                Locked again;
                if (--block->unfinished == 0) {
                    resident--;
                    unfinished--;
                    announce();
                }
            });
    }
    while (unfinished > 0)
        await_change();
}

void *emulator::shared_memory(const void *key, size_t bytes) {
    for (const Share &share : device_thread->shares)
        if (share.key == key)
            return share.memory;
    Block &block = device_thread->block;
    pthread_mutex_lock(&block.lock);
    Share found = {key, nullptr, bytes};
    for (const Share &share : block.shares)
        if (share.key == key)
            found = share;
    if (!found.memory) {
        if (posix_memalign((void **)&found.memory, 128, bytes) != 0)
            abort();
        memset(found.memory, 0x5b, bytes);
        block.shares.push_back(found);
    }
    pthread_mutex_unlock(&block.lock);
    return device_thread->shares.emplace_back(found).memory;
}

unsigned emulator::barrier(bool vote) {
    Block &block = device_thread->block;
    if (block.grid.threads == 1)
        return vote;
    pthread_mutex_lock(&block.lock);
    const unsigned round = block.round;
    block.arrived++;
    block.votes += vote;
    block.release_if_complete();
    while (block.round == round)
        pthread_cond_wait(&block.released, &block.lock);
    const unsigned outcome = block.outcome;
    pthread_mutex_unlock(&block.lock);
    leave_if_failed();
    return outcome;
}

emulator::Fate emulator::touch(const void *address, size_t bytes, bool writes) {
    if (Address(address) % bytes != 0)
        fault(MISALIGNED_ADDRESS, "makes a misaligned access at", address);
    const Reach reach = find_reach(Address(address));
    if (!reach.holds(Address(address)))
        fault(ILLEGAL_ADDRESS, writes ? "cannot write to" : "cannot read from", address);
    if (!writes)
        return ARRIVES;
    if (!reach.is_writable || Address(address) + bytes > reach.end)
        fault(ILLEGAL_ADDRESS, "writes beyond what it may at", address);
    device_thread->patience.reset();
    if (!reach.is_on_peer || settings.peers == Peers::SOUND)
        return ARRIVES;
    return settings.peers == Peers::LOSSY ? IS_LOST : IS_GARBLED;
}

void emulator::pause() {
    leave_if_failed();
    device_thread->patience.pause();
}

uint64_t emulator::now() {
    return nanoseconds_now();
}

void emulator::trap() {
    fault(LAUNCH_FAILED, "traps at", __builtin_return_address(0));
}
