/* Lists and describes the GPUs that this process can use. That makes no context. */
#include "cuda/devices.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum { ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };

void device_tell_uuid(const cuda_uuid *gpu, char told[CUDA_UUID_TEXT]) {
    int length = snprintf(told, CUDA_UUID_TEXT, "GPU");
    for (size_t i = 0; i < sizeof gpu->bytes; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        length += snprintf(told + length, (size_t)(CUDA_UUID_TEXT - length), "%s%02x",
                           starts_group ? "-" : "", gpu->bytes[i]);
    }
}

int allfold_device_count(void) {
    int count = 0;
    return cuda_start() == ALLFOLD_OK && cuda.device_count(&count) == CUDA_OK ? count : 0;
}

int device_find(const cuda_uuid *gpu) {
    cuda_uuid seen;
    for (int device = allfold_device_count() - 1; device >= 0; device--)
        if (cuda.device_uuid(&seen, device) == CUDA_OK && memcmp(&seen, gpu, sizeof seen) == 0)
            return device;
    return -1;
}

static allfold_status ask(int index, allfold_device *found) {
    const char *action = "describe a GPU";
    cuda_uuid gpu;
    TRY(cuda_check(cuda.device_name(found->name, sizeof found->name - 1, index), action));
    TRY(cuda_check(cuda.device_uuid(&gpu, index), action));
    TRY(cuda_check(cuda.device_memory(&found->memory, index), action));
    TRY(cuda_check(cuda.device_attribute(&found->major, ATTRIBUTE_MAJOR, index), action));
    TRY(cuda_check(cuda.device_attribute(&found->minor, ATTRIBUTE_MINOR, index), action));
    device_tell_uuid(&gpu, found->uuid);
    /* A GPU that is part of the processor is on no bus. */
    if (cuda.device_bus_id(found->bus_id, sizeof found->bus_id - 1, index) != CUDA_OK)
        found->bus_id[0] = '\0';
    for (char *at = found->bus_id; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return ALLFOLD_OK;
}

allfold_status allfold_device_describe(int index, allfold_device *device) {
    if (!device || device->struct_size < sizeof *device)
        return error_set(ALLFOLD_ERR_ARGUMENT, "allfold_device_describe needs a device that starts "
                                               "from ALLFOLD_DEVICE_INIT");
    TRY(cuda_start());
    int count = allfold_device_count();
    if (index < 0 || index >= count)
        return error_set(ALLFOLD_ERR_ARGUMENT,
                         "allfold_device_describe: there is no device %d; this process sees %d",
                         index, count);
    allfold_device found = {.struct_size = device->struct_size};
    TRY(ask(index, &found));
    *device = found;
    return ALLFOLD_OK;
}
