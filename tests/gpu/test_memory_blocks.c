/* Blocks are mapped by either way, in other processes and in their own. */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/settings.h"
#include "base/util.h"
#include "cuda/chores.h"
#include "pattern.h"
#include "support/ranks.h"
#include "transport/cuda/block.h"

enum { COUNT = 1000, BYTES = 3 * MIB, ROUNDS = 6 };

static const uint32_t ways[] = {ALLOW_CUDA_VMM, ALLOW_CUDA_IPC, 0};
static block_pass *posted;

static void meet(void) {
    static int meetings;
    ranks_board->words[0]++;
    ranks_await(0, 2L * ++meetings);
}

static char *tail_of(const device_block *block) {
    return (char *)block_address(block) + BYTES - 4L * COUNT;
}

static bool is_there(cuda_address at) {
    return allocation_of((void *)at).is_reachable;
}

static void own_a_block(uint32_t way, uint32_t seed) {
    device_block *block = NULL;
    CHECK_OK(block_create(BYTES, way, &block));
    CHECK_OK(block_issue_pass(block, posted));
    pattern_write(tail_of(block), COUNT, 0, seed);
    meet();
    meet();
    pattern_check(tail_of(block), COUNT, 1, seed + (way != 0), 0);
    block_destroy(block);
    meet();
    meet();
}

static void map_a_block(uint32_t way, uint32_t seed) {
    device_block *block = NULL;
    meet();
    CHECK_STATUS(block_map(posted, &block), way ? ALLFOLD_OK : ALLFOLD_ERR_CUDA);
    if (block) {
        pattern_check(tail_of(block), COUNT, 1, seed, 0);
        pattern_write(tail_of(block), COUNT, 0, seed + 1);
    }
    meet();
    meet();
    if (block) {
        cuda_address was = block_address(block);
        pattern_check(tail_of(block), COUNT, 1, seed + 1, 0);
        block_destroy(block);
        CHECK(!is_there(was));
    }
    if (way == ALLOW_CUDA_VMM)
        CHECK_STATUS(block_map(posted, &block), ALLFOLD_ERR_SYSTEM);
    meet();
}

static void pass_blocks(int rank) {
    device_open();
    for (uint32_t i = 0; i < ROUNDS; i++)
        (rank == 0 ? own_a_block : map_a_block)(ways[i % COUNT_OF(ways)], 2 * i);
    CHECK(!chores_remain());
}

TEST(another_process_maps_a_block_and_may_outlast_its_owner) {
    posted = mmap(NULL, sizeof *posted, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(posted != MAP_FAILED);
    ranks_run(2, pass_blocks);
}

/* A kernel of GPU `other` changes a block of GPU 0, which its owner has destroyed. */
static void map_in_this_process(int other) {
    for (uint32_t i = 0; i < COUNT_OF(ways); i++) {
        device_block *own = NULL, *mapped = NULL;
        block_pass pass;
        device_use(0);
        CHECK_OK(block_create(BYTES, ways[i], &own));
        CHECK_OK(block_issue_pass(own, &pass));
        cuda_address at = block_address(own);
        pattern_write(tail_of(own), COUNT, 0, i);
        device_use(other);
        CHECK_OK(block_map(&pass, &mapped));
        CHECK(block_address(mapped) == at);
        block_destroy(own);
        cuda_stream stream = stream_new();
        stream_add(stream, tail_of(mapped), COUNT, 7);
        CHECK_CUDA(cuda.stream_synchronize(stream));
        pattern_check(tail_of(mapped), COUNT, 1, i, 7);
        block_destroy(mapped);
        CHECK(!is_there(at));
    }
}

TEST(a_block_has_one_address_in_its_own_context) {
    map_in_this_process(0);
}

TEST(another_gpu_of_the_process_reaches_a_block) {
    int reaches = 0;
    if (device_ask_for(2) < 2)
        test_skip("it takes two GPUs");
    device_open();
    CHECK_CUDA(cuda.device_reaches(&reaches, 1, 0));
    if (!reaches)
        test_skip("the GPUs have no peer access");
    map_in_this_process(1);
}

TEST(a_block_that_does_not_fit_is_a_clear_error) {
    device_block *block = NULL;
    device_open();
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        CHECK_STATUS(block_create(MIB * MIB, ways[i], &block), ALLFOLD_ERR_NO_MEMORY);
        CHECK_ERROR_HAS("bytes of device memory");
    }
}
