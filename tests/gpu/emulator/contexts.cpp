/* Contexts, and each thread's stack of them. */
#include "capture.h"
#include "memory.h"
#include "streams.h"

static thread_local std::vector<Context *> context_stack;
static Context *primaries[MOST_GPUS];

Context *context_top() {
    return context_stack.empty() ? nullptr : context_stack.back();
}

static Result check_alive(Context *context) {
    REQUIRE(handle_find(context), INVALID_CONTEXT);
    return context->is_alive ? OK : CONTEXT_DESTROYED;
}

Result context_current(Context **context) {
    *context = context_top();
    TRY(check_alive(*context));
    return (*context)->error;
}

void context_fail(Context *context, Result error) {
    if (context->error == OK)
        context->error = error;
    announce();
}

void context_drain(Context *context) {
    context->draining++;
    while (context->unfinished > 0)
        await_change();
    context->draining--;
    announce();
}

void context_drain_all() {
    for (auto &entry : forever<Handles<Context>>())
        context_drain(entry.second.get());
}

static Context *context_new(int gpu) {
    Context *context = handle_add(std::make_shared<Context>());
    context->gpu = gpu;
    return context;
}

static void context_start(Context *context) {
    context->id = next_id();
    context->is_alive = true;
    context->error = OK;
    context->legacy = stream_new(context, true);
}

static void context_end(Context *context) {
    context_drain(context);
    streams_drop(context);
    regions_drop(context);
    context->peers.clear();
    context->is_alive = false;
}

API(cuDevicePrimaryCtxRetain, (Context * *context, int ordinal), (context, ordinal)) {
    int gpu = 0;
    TRY(device_gpu(ordinal, &gpu));
    if (!primaries[gpu])
        primaries[gpu] = context_new(gpu);
    *context = primaries[gpu];
    if (!(*context)->is_alive)
        context_start(*context);
    (*context)->retained++;
    return OK;
}

API(cuDevicePrimaryCtxRelease_v2, (int ordinal), (ordinal)) {
    int gpu = 0;
    TRY(device_gpu(ordinal, &gpu));
    REQUIRE(primaries[gpu] && primaries[gpu]->retained > 0, INVALID_CONTEXT);
    if (--primaries[gpu]->retained == 0)
        context_end(primaries[gpu]);
    return OK;
}

API(cuDevicePrimaryCtxReset_v2, (int ordinal), (ordinal)) {
    int gpu = 0;
    TRY(device_gpu(ordinal, &gpu));
    if (primaries[gpu])
        context_end(primaries[gpu]);
    return OK;
}

API(cuDevicePrimaryCtxGetState, (int ordinal, unsigned *flags, int *is_active),
    (ordinal, flags, is_active)) {
    int gpu = 0;
    TRY(device_gpu(ordinal, &gpu));
    *flags = 0;
    *is_active = primaries[gpu] && primaries[gpu]->is_alive;
    return OK;
}

API(cuCtxCreate_v2, (Context * *context, unsigned, int ordinal), (context, 0, ordinal)) {
    int gpu = 0;
    TRY(device_gpu(ordinal, &gpu));
    *context = context_new(gpu);
    context_start(*context);
    context_stack.push_back(*context);
    return OK;
}

API(cuCtxDestroy_v2, (Context * context), (context)) {
    TRY(check_alive(context));
    REQUIRE(context != primaries[context->gpu], INVALID_CONTEXT);
    context_end(context);
    if (context_top() == context)
        context_stack.pop_back();
    return OK;
}

API(cuCtxGetCurrent, (Context * *context), (context)) {
    *context = context_top();
    return OK;
}

API(cuCtxPushCurrent_v2, (Context * context), (context)) {
    REQUIRE(handle_find(context), INVALID_CONTEXT);
    context_stack.push_back(context);
    return OK;
}

API(cuCtxPopCurrent_v2, (Context * *context), (context)) {
    REQUIRE(context_top(), INVALID_CONTEXT);
    if (context)
        *context = context_top();
    context_stack.pop_back();
    return OK;
}

API(cuCtxSetCurrent, (Context * context), (context)) {
    REQUIRE(!context || handle_find(context), INVALID_CONTEXT);
    if (context_top())
        context_stack.pop_back();
    if (context)
        context_stack.push_back(context);
    return OK;
}

API(cuCtxGetDevice, (int *ordinal), (ordinal)) {
    TRY(check_alive(context_top()));
    *ordinal = device_ordinal(context_top()->gpu);
    return OK;
}

API(cuCtxGetId, (Context * context, uint64_t *id), (context, id)) {
    context = context ? context : context_top();
    TRY(check_alive(context));
    *id = context->id;
    return OK;
}

API(cuCtxSynchronize, (), ()) {
    Context *context = nullptr;
    TRY(context_current(&context));
    TRY(capture_forbid_in(context));
    while (context->unfinished > 0)
        await_change();
    return context->error;
}

API(cuCtxEnablePeerAccess, (Context * peer, unsigned flags), (peer, flags)) {
    Context *context = nullptr;
    TRY(context_current(&context));
    TRY(check_alive(peer));
    REQUIRE(flags == 0, INVALID_VALUE);
    REQUIRE(peer->gpu != context->gpu && device_reaches(context->gpu, peer->gpu), PEER_UNSUPPORTED);
    TRY(capture_check_unsafe());
    return context->peers.insert(peer->id).second ? OK : PEER_ALREADY_ENABLED;
}
