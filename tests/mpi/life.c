/* Communicators, threads, progress, errors, and what is left to MPI. */
#include <pthread.h>
#include <unistd.h>

#include "program.h"

SCENE(one_sum) {
    check_sum(MPI_COMM_WORLD, 1);
}

SCENE(unseen_start) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    check_sum(copy, 1);
    MPI_Barrier(MPI_COMM_WORLD);
    check_sum(copy, 2);
    MPI_Comm_free(&copy);
}

/* MPI gives a freed handle to the next communicator, whose ranks are in another order. */
SCENE(communicators) {
    for (int round = 0; round < 4; round++) {
        MPI_Comm part;
        int own = 0, got = rank, expected = rank;
        MPI_Comm_split(MPI_COMM_WORLD, round / 2 && rank == 0, round % 2 ? -rank : rank, &part);
        MPI_Comm_rank(part, &own);
        MPI_Bcast(&got, 1, MPI_INT, 0, part);
        PMPI_Bcast(&expected, 1, MPI_INT, 0, part);
        CHECK(got == expected);
        MPI_Comm_free(&part);
    }
}

SCENE(many_communicators) {
    enum { KEPT = 260, PASSING = 40 };
    MPI_Comm copies[KEPT];
    for (int i = 0; i < KEPT + PASSING; i++) {
        if (i >= KEPT)
            MPI_Comm_free(&copies[i % KEPT]);
        MPI_Comm_dup(MPI_COMM_WORLD, &copies[i % KEPT]);
        check_sum(copies[i % KEPT], i);
    }
    for (int i = 0; i < KEPT; i++)
        check_sum(copies[i], i);
}

static void *sum_often(void *comm) {
    for (int i = 0; i < 50; i++)
        check_sum(*(MPI_Comm *)comm, i + 1000 * (int)((uintptr_t)comm / sizeof(MPI_Comm) % 4));
    return NULL;
}

SCENE(threads) {
    static _Alignas(64) MPI_Comm copies[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &copies[i]);
    for (int i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, sum_often, &copies[(i + rank) % 4]) == 0);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
}

/* Rank 1 comes to each barrier only once rank 0, which waits there, has moved a message. */
SCENE(progress) {
    enum { BYTES = 4 << 20 };
    char *sent = make_bytes(BYTES, 1), *got = make_bytes(BYTES, 2);
    CHECK(size == 2);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int sender = 0; sender < 2; sender++) {
        MPI_Request request;
        if (rank == 1)
            usleep(20000);
        if (rank == sender)
            MPI_Issend(sent, BYTES, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &request);
        else
            MPI_Irecv(got, BYTES, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, &request);
        if (rank == 0)
            MPI_Barrier(MPI_COMM_WORLD);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 1)
            MPI_Barrier(MPI_COMM_WORLD);
    }
    CHECK(memcmp(got, sent, BYTES) == 0);
    free(got);
    free(sent);
}

static void keep_first(void *in, void *out, int *count, MPI_Datatype *type) {
    int bytes = 0;
    MPI_Type_size(*type, &bytes);
    memcpy(out, in, (size_t)*count * bytes);
}

SCENE(left_to_mpi) {
    MPI_Op op;
    MPI_Datatype two;
    MPI_Comm half, across;
    int numbers[2] = {rank + 7, rank + 8};
    MPI_Op_create(keep_first, false, &op);
    MPI_Type_contiguous(2, MPI_INT, &two);
    MPI_Type_commit(&two);
    MPI_Scan(MPI_IN_PLACE, numbers, 1, two, op, MPI_COMM_WORLD);
    CHECK(numbers[0] == 7 && numbers[1] == 8);
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank == 0, 0, &across);
    MPI_Allreduce(&(int){1}, numbers, 1, MPI_INT, MPI_SUM, across);
    CHECK(numbers[0] == (rank == 0 ? size - 1 : 1));
    MPI_Barrier(MPI_COMM_SELF);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Bcast(numbers, 1, MPI_INT, size, MPI_COMM_WORLD) != MPI_SUCCESS);
    CHECK(MPI_Bcast(numbers, -1, MPI_INT, 0, MPI_COMM_WORLD) != MPI_SUCCESS);
    CHECK(MPI_Bcast(numbers, 1, MPI_DATATYPE_NULL, 0, MPI_COMM_WORLD) != MPI_SUCCESS);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    check_sum(MPI_COMM_WORLD, 0);
    MPI_Comm_free(&across);
    MPI_Comm_free(&half);
    MPI_Type_free(&two);
    MPI_Op_free(&op);
}

static int handled;

static void handle(MPI_Comm *comm, int *code, ...) {
    (void)comm;
    handled = *code;
}

static void check_error(int code, const char *words) {
    char text[MPI_MAX_ERROR_STRING];
    CHECK(code != MPI_SUCCESS && code == handled);
    MPI_Error_string(code, text, &(int){0});
    snprintf(note, sizeof note, "%.120s", text);
    CHECK(strstr(text, words));
}

SCENE(errors) {
    MPI_Errhandler handler;
    MPI_Comm copies[2];
    int in[2] = {0}, out[2 * MOST_RANKS];
    MPI_Comm_create_errhandler(handle, &handler);
    for (int i = 0; i < 2; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &copies[i]);
        MPI_Comm_set_errhandler(copies[i], handler);
    }
    check_error(MPI_Allreduce(in, out, rank == 1 ? 2 : 1, MPI_INT, MPI_SUM, copies[0]),
                "passed 2 x i32");
    check_error(MPI_Allgather(in, rank == 1 ? 2 : 1, MPI_INT, out, 1, MPI_INT, copies[1]),
                rank == 1 ? "has 8 bytes as sent, and 4 as received" : "rank 1");
    check_sum(MPI_COMM_WORLD, 0);
    MPI_Errhandler_free(&handler);
}

SCENE(fatal_error) {
    int numbers[2] = {0};
    MPI_Allreduce(MPI_IN_PLACE, numbers, rank == 1 ? 2 : 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    puts("went on");
}

static int reduce_at_last(MPI_Comm comm, int key, void *value, void *unused) {
    (void)comm, (void)key, (void)value, (void)unused;
    return MPI_Barrier(MPI_COMM_WORLD);
}

SCENE(barrier_in_finalize) {
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, reduce_at_last, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}
