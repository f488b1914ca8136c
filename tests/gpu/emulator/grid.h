/* Runs a kernel's blocks on threads. */
#ifndef ALLFOLD_TESTS_GPU_EMULATOR_GRID_H
#define ALLFOLD_TESTS_GPU_EMULATOR_GRID_H

#include "devices.h"
#include "runtime.h"

struct Grid {
    Context *context;
    const emulator::Kernel *kernel;
    unsigned blocks, threads;
    std::vector<char> parameters;
};

/* Starts each block when its GPU has room, and returns when all have ended. Takes the lock. */
void grid_run(const Grid &grid);

#endif
