/* Starts the layer with MPI, unless the program has the other family of MPI. */
#include "parts.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>

#include "report.h"

#ifdef OPEN_MPI
enum { IS_OPEN_MPI = true };
#define FAMILY "Open MPI"
#define OTHER_LAUNCHERS_SIZE "PMI_SIZE"
#else
enum { IS_OPEN_MPI = false };
#define FAMILY "MPICH"
#define OTHER_LAUNCHERS_SIZE "OMPI_COMM_WORLD_SIZE"
#endif

enum { MOST_OBJECTS = 2048 };

typedef struct object_list {
    int count;
    const char *names[MOST_OBJECTS];
} object_list;

static int note_object(struct dl_phdr_info *object, size_t bytes, void *context) {
    object_list *list = context;
    (void)bytes;
    if (*object->dlpi_name)
        list->names[list->count++] = object->dlpi_name;
    return list->count == MOST_OBJECTS;
}

/* The file of the MPI that the object is or needs, if that is of the other family. */
static const char *find_foreign_mpi(const char *name) {
    void *object = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    if (!object)
        return NULL;
    Dl_info where = {0};
    void *init = dlsym(object, "PMPI_Init");
    if (init && (dlsym(object, "ompi_mpi_comm_world") != NULL) != IS_OPEN_MPI)
        dladdr(init, &where);
    dlclose(object);
    return where.dli_fname;
}

/* The families' handles differ in size, so not even passing a call on would be safe. */
static void check_family(void) {
    object_list loaded = {0};
    dl_iterate_phdr(note_object, &loaded);
    for (int i = 0; i < loaded.count; i++) {
        const char *foreign = find_foreign_mpi(loaded.names[i]);
        if (!foreign)
            continue;
        report(REPORT_ERROR,
               "this MPI layer is built for " FAMILY ", and the program uses %s; "
               "load the layer that is built for that",
               foreign);
        exit(EXIT_FAILURE);
    }
}

/* mpi4py takes whichever MPI is loaded, and each of its ranks would then be a job of its own. */
static void check_launcher(void) {
    const char *started = getenv(OTHER_LAUNCHERS_SIZE);
    int size = 0;
    PMPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size == 1 && started && strtol(started, NULL, 10) > 1)
        report(REPORT_WARN,
               "this MPI layer is built for " FAMILY ", which sees 1 rank where "
               "another MPI's launcher started %s; load the layer that is built for that",
               started);
}

static int start_after(int code) {
    if (code == MPI_SUCCESS) {
        check_launcher();
        parts_start();
    }
    return code;
}

int MPI_Init(int *argc, char ***argv) {
    check_family();
    return start_after(PMPI_Init(argc, argv));
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
    check_family();
    return start_after(PMPI_Init_thread(argc, argv, required, provided));
}
