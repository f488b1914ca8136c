/* Listing and describing the GPUs that a process can use. */
#include <ctype.h>
#include <stdio.h>

#include "device.h"

static void check_uuid(const char *told, int index) {
    cuda_uuid gpu;
    char digits[33], expected[48];
    CHECK_CUDA(cuda.device_uuid(&gpu, index));
    for (size_t i = 0; i < sizeof gpu.bytes; i++)
        snprintf(digits + 2 * i, 3, "%02x", gpu.bytes[i]);
    snprintf(expected, sizeof expected, "GPU-%.8s-%.4s-%.4s-%.4s-%.12s", digits, digits + 8,
             digits + 12, digits + 16, digits + 20);
    CHECK_THAT(strcmp(told, expected) == 0, "%s is not %s", told, expected);
}

TEST(devices_are_described_without_a_context) {
    int least = device_ask_for(2), count = allfold_device_count();
    CHECK(count >= least);
    for (int index = 0; index < count; index++) {
        allfold_device found = ALLFOLD_DEVICE_INIT;
        CHECK_OK(allfold_device_describe(index, &found));
        check_uuid(found.uuid, index);
        CHECK(found.name[0] && found.memory > 0 && found.major >= 7);
        CHECK_THAT(strlen(found.bus_id) >= 12 && isxdigit((unsigned char)found.bus_id[0]),
                   "the bus is \"%s\"", found.bus_id);
    }
    cuda_context current = NULL;
    CHECK_CUDA(cuda.context_current(&current));
    CHECK(!current);
    allfold_device absent = ALLFOLD_DEVICE_INIT;
    CHECK_STATUS(allfold_device_describe(count, &absent), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("there is no device");
    CHECK_STATUS(allfold_device_describe(-1, &absent), ALLFOLD_ERR_ARGUMENT);
}

TEST(a_device_must_start_from_its_initialiser) {
    CHECK_STATUS(allfold_device_describe(0, NULL), ALLFOLD_ERR_ARGUMENT);
    CHECK_STATUS(allfold_device_describe(0, &(allfold_device){0}), ALLFOLD_ERR_ARGUMENT);
    CHECK_ERROR_HAS("ALLFOLD_DEVICE_INIT");
}
