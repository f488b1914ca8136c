/* For allfold doctor: what a rank would find on this machine. */
#include "comm/checkup.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "cuda/context.h"
#include "cuda/nvml.h"
#include "exec/gpu/kernels.h"
#include "net/descriptor.h"
#include "net/socket.h"
#include "topology/member.h"

enum { CUDA_STUB_LIBRARY = 34, CUDA_NO_DEVICE = 100, CUDA_DEVICE_COMPUTE_MODE = 20 };

core_counts allfold_private_count_cores(void) {
    static settings none;
    member self;
    member_describe(&self, &none);
    return (core_counts){member_count_cpus(&self), (int)self.quota};
}

allfold_status allfold_private_survey_interfaces(const char *filter, outlet_list *found) {
    return interface_survey(filter, found);
}

allfold_status allfold_private_try_ports(int64_t range) {
    address at = address_loopback(0);
    int listener = -1;
    TRY(socket_listen_within(range, 0, &at, &listener));
    descriptor_close(listener);
    return ALLFOLD_OK;
}

allfold_status allfold_private_try_driver(void) {
    allfold_status status = cuda_start();
    if (status == ALLFOLD_OK || !dlopen(CUDA_LIBRARY, RTLD_NOW | RTLD_NOLOAD))
        return status;
    /* A driver that failed to start gives the same answer again. */
    cuda_result result = cuda.init ? cuda.init(0) : CUDA_OK;
    return result == CUDA_NO_DEVICE || result == CUDA_STUB_LIBRARY ? status : ALLFOLD_ERR_CUDA;
}

allfold_status allfold_private_try_nvml(void) {
    nvml_list *list = calloc(1, sizeof *list);
    allfold_status status = list ? nvml_list_gpus(list) : error_no_memory();
    free(list);
    return status;
}

compute_mode allfold_private_compute_mode(int device) {
    int mode = COMPUTE_DEFAULT;
    cuda.device_attribute(&mode, CUDA_DEVICE_COMPUTE_MODE, device);
    return (compute_mode)mode;
}

allfold_status allfold_private_try_kernels(int device) {
    cuda_context handle = NULL;
    context_ref context;
    const kernel *kernels = NULL;
    TRY(context_choose(device, &handle));
    TRY(context_keep(handle, &context));
    TRY(context_enter(&context));
    allfold_status status = kernels_find(context.id, device, &kernels);
    context_leave();
    return status;
}
