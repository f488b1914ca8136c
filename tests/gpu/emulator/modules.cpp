/* Modules and launches. Any image stands for the kernels that were compiled into the emulator. */
#include <algorithm>
#include <cstring>

#include "capture.h"
#include "grid.h"

struct Module {
    uint64_t context_id;
};

struct Function {
    uint64_t context_id;
    const emulator::Kernel *kernel;
};

API(cuModuleLoadData, (Module * *module, const char *image), (module, image)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    TRY(capture_check_unsafe());
    REQUIRE(image, INVALID_VALUE);
    REQUIRE(*image || settings.takes_empty_image, INVALID_IMAGE);
    context_drain(context);
    *module = handle_add(std::make_shared<Module>(Module{context->id}));
    return context->error;
}

API(cuModuleUnload, (Module * module), (module)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    context_drain(context);
    return handle_remove(module) ? OK : INVALID_HANDLE;
}

API(cuModuleGetFunction, (Function * *function, Module *module, const char *name),
    (function, module, name)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    REQUIRE(handle_find(module) && module->context_id == context->id, INVALID_HANDLE);
    for (const emulator::Kernel *kernel = emulator::kernels; kernel->name; kernel++)
        if (strcmp(kernel->name, name) == 0) {
            *function = handle_add(std::make_shared<Function>(Function{context->id, kernel}));
            return OK;
        }
    report("the kernel %s is not in tests/gpu/emulator/kernels.cpp", name);
    return NOT_FOUND;
}

static Result context_of(const Function *function, Context **context) {
    TRY(context_current(context));
    return handle_find(function) && function->context_id == (*context)->id ? OK : INVALID_HANDLE;
}

API(cuOccupancyMaxActiveBlocksPerMultiprocessor, (int *blocks, Function *function, int, size_t),
    (blocks, function, 0, 0)) {
    Context *context = nullptr;
    TRY(context_of(function, &context));
    *blocks = BLOCKS_A_MULTIPROCESSOR;
    return OK;
}

API(cuLaunchKernel,
    (Function * function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
     unsigned block_y, unsigned block_z, unsigned shared_bytes, Stream *handle, char **parameters,
     void **extra),
    (function, blocks, grid_y, grid_z, threads, block_y, block_z, shared_bytes, handle, parameters,
     extra)) {
    Ref<Stream> stream;
    Context *context = nullptr;
    TRY(stream_open(handle, &stream));
    TRY(context_of(function, &context));
    REQUIRE(stream->context == context, INVALID_HANDLE);
    REQUIRE(blocks > 0 && threads > 0 && threads <= 1024 && parameters, INVALID_VALUE);
    REQUIRE(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && !shared_bytes && !extra,
            NOT_SUPPORTED);
    Grid grid = {context, function->kernel, blocks, std::min(threads, settings.threads), {}};
    /* The tests' own kernel has a thread for each word, which one thread here stands in for. */
    if (strcmp(grid.kernel->name, "add") == 0)
        grid.blocks = grid.threads = 1;
    for (const size_t *bytes = grid.kernel->parameter_bytes; *bytes > 0; bytes++, parameters++)
        grid.parameters.insert(grid.parameters.end(), *parameters, *parameters + *bytes);
    stream_add(*stream, [grid] { grid_run(grid); });
    return OK;
}
