/* Every kernel, in one module. kernels.c finds them by their names. */
#include "exec/gpu/device/collective.cuh"
#include "exec/gpu/device/messages.cuh"
#include "exec/gpu/device/probe.cuh"
#include "exec/gpu/device/small.cuh"
