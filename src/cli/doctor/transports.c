/* Checks what shm, uring and rdma need of this machine. */
#include <glob.h>

#include "cli/doctor/doctor.h"
#include "transport/checkup.h"

void check_memory(const settings *values) {
    if (allfold_private_try_shm() == ALLFOLD_OK)
        tell_ok(
            "a memfd was made, passed and mapped; /dev/shm is not used, so its size is no matter");
    else if (!is_allowed(values, ALLOW_SHM))
        tell_ok("not needed, since ALLFOLD_TRANSPORTS leaves out shm: %s", allfold_last_error());
    else
        tell_failure("lift ulimit -f, -v and -n, and let the sandbox allow memfd_create and Unix "
                     "sockets",
                     "%s", allfold_last_error());
}

void check_uring(const settings *values) {
    bool is_chosen = is_allowed(values, ALLOW_URING) && !is_allowed(values, ALLOW_TCP);
    if (allfold_private_try_uring() == ALLFOLD_OK)
        tell_ok("io_uring works%s",
                is_chosen ? "" : "; it is used where ALLFOLD_TRANSPORTS has uring and not tcp");
    else if (!is_chosen)
        tell_ok("io_uring is not available, and not needed: %s", allfold_last_error());
    else
        tell_warning("it needs liburing 2.2, Linux 5.19, and leave from kernel.io_uring_disabled "
                     "and the container's seccomp filter; or put tcp in ALLFOLD_TRANSPORTS",
                     "tcp is used in place of uring: %s", allfold_last_error());
}

static void tell_no_rdma(finding_level level) {
    glob_t found;
    if (glob("/sys/class/{infiniband,cxi}/*", GLOB_BRACE, NULL, &found) == 0)
        tell(level,
             "load ib_uverbs, give the container /dev/infiniband, and build allfold with "
             "libfabric-dev installed; or set ALLFOLD_TRANSPORTS=^rdma",
             "the kernel has %s, but allfold cannot use it", found.gl_pathv[0]);
    else if (level == LEVEL_FAILURE)
        tell_failure("add tcp to ALLFOLD_TRANSPORTS",
                     "there is no RDMA device, and ALLFOLD_TRANSPORTS allows no other network");
    else
        tell_ok("there is no RDMA device");
    globfree(&found);
}

void check_rdma(const settings *values) {
    finding_level level = is_allowed(values, ALLOW_SOCKETS) ? LEVEL_WARNING : LEVEL_FAILURE;
    bool is_named = *values->of[SETTING_RDMA_PROVIDER].text, must_copy = false;
    text names = {0};
    if (!is_allowed(values, ALLOW_RDMA))
        tell_ok("ALLFOLD_TRANSPORTS leaves out rdma");
    else if (!is_named && !allfold_private_offers_rdma(values))
        tell_no_rdma(level);
    else if (allfold_private_try_rdma(values, &names, &must_copy) != ALLFOLD_OK)
        tell(level,
             "install libfabric 1.11 or later and the NIC's driver for it, give the NIC an IP "
             "address, and compare ALLFOLD_RDMA_PROVIDER and ALLFOLD_RDMA_DEVICES with fi_info",
             "rdma cannot be used: %s", allfold_last_error());
    else if (must_copy)
        tell_warning("set FI_MR_CACHE_MAX_COUNT=0",
                     "rdma uses %s, but copies large buffers, since libfabric's own cache of "
                     "registrations may be on",
                     names.chars);
    else
        tell_ok("rdma uses %s", names.chars);
}
