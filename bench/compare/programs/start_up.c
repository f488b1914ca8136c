/* One rank of a job that starts, makes a small and a large checked all-reduce, and closes. It
 * prints how many descriptors it had open after each of the first three. */
#include <allfold.h>
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>

enum { SMALL = 2, LARGE = 1 << 18 };

static void check(allfold_status status) {
    if (status != ALLFOLD_OK) {
        fprintf(stderr, "%s: %s\n", allfold_status_name(status), allfold_last_error());
        exit(1);
    }
}

static int count_descriptors(void) {
    DIR *folder = opendir("/proc/self/fd");
    int count = -3; /* the folder itself, and its two dots */
    if (!folder)
        exit(1);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

static int sum(allfold_comm *comm, int count) {
    static float values[LARGE];
    int rank = allfold_comm_rank(comm), size = allfold_comm_size(comm);
    for (int i = 0; i < count; i++)
        values[i] = (float)(i % 1021 + rank);
    check(allfold_allreduce(comm, values, values, count, ALLFOLD_F32, ALLFOLD_SUM, NULL));
    for (int i = 0; i < count; i++) {
        int expected = i % 1021 * size + size * (size - 1) / 2;
        if (values[i] != (float)expected) {
            fprintf(stderr, "rank %d has a wrong element at %d\n", rank, i);
            exit(1);
        }
    }
    return count_descriptors();
}

int main(void) {
    allfold_comm *comm = NULL;
    int before = count_descriptors();
    check(allfold_comm_create(NULL, &comm));
    int started = count_descriptors(), small = sum(comm, SMALL), large = sum(comm, LARGE);
    allfold_comm_destroy(comm);
    printf("%d %d %d\n", started - before, small - before, large - before);
    return 0;
}
