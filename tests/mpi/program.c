/* Plays the scenes that the arguments name. */
#include "program.h"

int rank, size;
char note[128];

static struct {
    const char *name;
    void (*play)(void);
} scenes[32];
static int scene_count;

void scene_register(const char *name, void (*play)(void)) {
    scenes[scene_count].name = name;
    scenes[scene_count++].play = play;
}

void fail(const char *file, int line, const char *condition) {
    fprintf(stderr, "%s:%d: on rank %d, %s does not hold: %s\n", file, line, rank, condition, note);
    PMPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

void *make_bytes(size_t bytes, uint64_t seed) {
    unsigned char *made = malloc(bytes + sizeof seed);
    CHECK(made);
    for (size_t i = 0; i < bytes; i += sizeof seed) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        memcpy(made + i, &(uint64_t){seed ^ seed >> 32}, sizeof seed);
    }
    return made;
}

void check_sum(MPI_Comm comm, int salt) {
    int own = 0, count = 0, sum = 0;
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &count);
    CHECK(MPI_Allreduce(&(int){own + salt}, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS);
    CHECK(sum == count * (count - 1) / 2 + count * salt);
}

int main(int argc, char **argv) {
    int level = MPI_THREAD_SINGLE;
    if (argc > 1 && strcmp(argv[1], "threads") == 0)
        MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    else
        EITHER(argc > 1 && strcmp(argv[1], "unseen_start") == 0, Init)(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(size <= MOST_RANKS);
    for (int i = 1; i < argc; i++) {
        int found = 0;
        while (found < scene_count && strcmp(scenes[found].name, argv[i]) != 0)
            found++;
        snprintf(note, sizeof note, "%s", argv[i]);
        CHECK(found < scene_count);
        scenes[found].play();
    }
    return MPI_Finalize();
}
