/* An NCCL job of three processes on one GPU. Starting them is slow, so one job plays all scenes. */
#include <stdio.h>

#include "program.h"
#include "support/ranks.h"

enum { WORD_PASSED = 1 };

static void meet_on_host(const actor *self) {
    static int meetings;
    ranks_board->words[WORD_PASSED]++;
    ranks_await(WORD_PASSED, ++meetings * self->size);
}

static ncclComm_t copy_of(const actor *self) {
    ncclComm_t copy = NULL;
    CHECK_NCCL(ncclCommSplit(self->comm, 0, self->rank, &copy, NULL));
    return copy;
}

static void play_splits(actor self) {
    ncclComm_t pair = self.comm, alone = NULL;
    CHECK_NCCL(ncclGroupStart());
    CHECK_NCCL(
        ncclCommSplit(self.comm, self.rank == 1 ? NCCL_SPLIT_NOCOLOR : 5, -self.rank, &pair, NULL));
    CHECK_NCCL(ncclCommSplit(self.comm, self.rank, 0, &alone, NULL));
    CHECK_NCCL(ncclGroupEnd());
    CHECK((pair == NULL) == (self.rank == 1));
    actor part = actor_on(self, alone);
    CHECK(part.size == 1);
    check_allreduce(&part, 1);
    if (pair) {
        part = actor_on(self, pair);
        CHECK(part.size == 2 && part.rank == (self.rank == 0));
        check_allreduce(&part, 1);
        CHECK_NCCL(ncclCommFinalize(pair));
    }
    CHECK_NCCL(ncclCommDestroy(pair));
    CHECK_NCCL(ncclCommDestroy(alone));
    CHECK_REFUSED(ncclCommDestroy(alone), ncclInvalidArgument, "has been destroyed");
}

/* A rank that has nothing pending fails nobody. */
static void play_abort_as_clean_up(actor self) {
    span part = {ncclInt32, 3, 4};
    actor copy = actor_on(self, copy_of(&self));
    put_input(self.in, part, self.rank);
    CHECK_NCCL(ncclBcast(self.in, part.count, part.type, 0, copy.comm, self.stream));
    stream_finish((cuda_stream)self.stream);
    if (self.rank == 0)
        CHECK_NCCL(ncclCommAbort(copy.comm));
    meet_on_host(&self);
    check_allreduce(&self, 1);
    if (self.rank > 0) {
        CHECK_NCCL(await_ready(copy.comm));
        CHECK_NCCL(ncclCommAbort(copy.comm));
    }
}

static void play_mismatch(actor self) {
    ncclComm_t copy = copy_of(&self);
    meet_on_host(&self);
    ncclAllReduce(self.in, self.out, self.rank == 2 ? 8 : 16, ncclFloat, ncclSum, copy,
                  self.stream);
    CHECK_REFUSED(await_failure(copy), ncclInvalidUsage, "passed 8 x f32");
    CHECK_RESULT(ncclCommFinalize(copy), ncclInvalidUsage);
    CHECK_NCCL(ncclCommAbort(copy));
    stream_finish((cuda_stream)self.stream);
}

/* Rank 0 dies, which has also done the others' work on the GPU. */
static void play_shrinking(actor self) {
    ncclComm_t rest = NULL;
    if (self.rank != 1) {
        CHECK_NCCL(ncclCommShrink(self.comm, (int[]){1}, 1, &rest, NULL, NCCL_SHRINK_DEFAULT));
        actor part = actor_on(self, rest);
        CHECK(part.size == 2 && part.rank == self.rank / 2);
        check_allreduce(&part, 1);
        CHECK_NCCL(ncclCommDestroy(rest));
    }
    check_allreduce(&self, 1);
    if (self.rank > 0)
        CHECK_NCCL(ncclAllReduce(self.in, self.out, 9, ncclFloat, ncclSum, self.comm, self.stream));
    meet_on_host(&self);
    if (self.rank == 0)
        ranks_kill(0);
    CHECK_REFUSED(await_failure(self.comm), ncclRemoteError, "rank 0");
    CHECK_NCCL(ncclCommShrink(self.comm, (int[]){0}, 1, &rest, NULL, NCCL_SHRINK_ABORT));
    CHECK_NCCL(ncclCommAbort(self.comm));
    self = actor_on(self, rest);
    CHECK(self.size == 2);
    check_allreduce(&self, 1);
    CHECK_NCCL(ncclCommDestroy(rest));
}

#define SCENE(name)                                                                                \
    { #name, play_##name }

static void play_all(actor self) {
    static const struct {
        const char *name;
        void (*play)(actor self);
    } scenes[] = {SCENE(collectives),
                  SCENE(messages),
                  SCENE(bad_arguments),
                  SCENE(memory),
                  SCENE(splits),
                  SCENE(abort_as_clean_up),
                  SCENE(premultiplied_sums),
                  SCENE(graphs),
                  SCENE(streams_of_a_group),
                  SCENE(mismatch),
                  SCENE(shrinking)};
    for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++) {
        int64_t start = clock_now();
        snprintf(test_note, sizeof test_note, "%s: ", scenes[i].name);
        scenes[i].play(self);
        if (self.rank == 1)
            printf("     %s (%.1f s)\n", scenes[i].name, clock_seconds(clock_now() - start));
    }
}

TEST(processes_make_every_call_and_outlive_a_rank) {
    run_processes(3, play_all);
}
