// Issues a call: on the caller's thread, as requests, or on a stream.
#include <c10/core/StreamGuard.h>

#include "alarm.h"
#include "backend.h"
#include "segments.h"
#include "stream_work.h"

namespace allfold_torch {

int64_t Backend::timeout_of(const Task &task) const {
    return task.timeout.count() > 0 ? task.timeout.count() : timeout_ms_.load();
}

// A call that allfold refuses keeps its number. So ranks that made the call fail at once, and do
// not take this rank's next one for it.
static void make_refused_call(allfold_comm *comm, c10d::OpType type) {
    using c10d::OpType;
    allfold_call bad = ALLFOLD_CALL_INIT;
    bad.timeout_ms = ALLFOLD_TIMEOUT_NEVER - 1;
    if (type == OpType::BROADCAST)
        allfold_broadcast(comm, nullptr, nullptr, 0, ALLFOLD_U8, 0, &bad);
    else if (type == OpType::GATHER)
        allfold_gather(comm, nullptr, nullptr, 0, ALLFOLD_U8, 0, &bad);
    else if (type == OpType::SCATTER)
        allfold_scatter(comm, nullptr, nullptr, 0, ALLFOLD_U8, 0, &bad);
    else if (type == OpType::REDUCE)
        allfold_reduce(comm, nullptr, nullptr, 0, ALLFOLD_U8, ALLFOLD_SUM, 0, &bad);
    else if (type == OpType::ALLTOALL || type == OpType::ALLTOALL_BASE)
        allfold_alltoall(comm, nullptr, nullptr, 0, ALLFOLD_U8, &bad);
    else if (type == OpType::REDUCE_SCATTER || type == OpType::_REDUCE_SCATTER_BASE)
        allfold_reduce_scatter(comm, nullptr, nullptr, 0, ALLFOLD_U8, ALLFOLD_SUM, &bad);
    else if (type == OpType::ALLREDUCE || type == OpType::ALLREDUCE_COALESCED)
        allfold_allreduce(comm, nullptr, nullptr, 0, ALLFOLD_U8, ALLFOLD_SUM, &bad);
    else
        allfold_allgather(comm, nullptr, nullptr, 0, ALLFOLD_U8, &bad);
}

// Returns the failure, since calls that came before it in the body still use their tensors.
std::exception_ptr Backend::issue(Lane &lane, c10d::OpType type, Call &call, Body body) {
    try {
        body(call);
        return nullptr;
    } catch (const std::exception &) {
        if (&lane == &collectives_ && !call.has_failed_in_library)
            make_refused_call(call.comm, type);
        lane.communicator->note_told();
        call.remains.copies.clear();
        return std::current_exception();
    }
}

WorkPtr Backend::run_on_host(Lane &lane, const Task &task, Body body) {
    std::unique_lock turn(lane.communicator->turn);
    Call call(lane.communicator->handle(), task.device, task.is_async, timeout_of(task));
    if (task.is_async)
        call.use_requests();
    std::exception_ptr failure = issue(lane, task.type, call, body);
    turn.unlock();
    WorkPtr work;
    if (task.is_async)
        work = backlog_->add(rank_, task.type, std::move(call.remains));
    else
        call.remains.unpack();
    if (failure)
        std::rethrow_exception(failure);
    return work;
}

// Stand-ins are made, filled and read on the call's own stream, so they may be dropped at once.
WorkPtr Backend::run_on_stream(Lane &lane, const Task &task, Body body) {
    register_segments();
    std::lock_guard turn(lane.communicator->turn);
    Call call(lane.communicator->handle(), task.device, task.is_async, timeout_of(task));
    if (!lane.side_stream) {
        lane.side_stream = take_side_stream(task.device);
        gpu_ = task.device.index();
        raise_hidden_failures(lane.communicator);
    }
    c10::Stream current = current_stream(task.device);
    bool is_aside = task.is_async && lane.side_stream->device() == task.device;
    c10::Stream stream = is_aside ? *lane.side_stream : current;
    c10::StreamGuard guard(stream);
    if (is_aside)
        order_streams(current, stream);
    bool is_captured = is_capturing(stream);
    call.options.stream = stream.native_handle();
    call.options.on_stream = 1;
    if (!is_captured)
        call.use_requests();
    std::exception_ptr failure = issue(lane, task.type, call, body);
    lane.communicator->follow(call.remains.requests, is_captured);
    call.remains.unpack();
    WorkPtr work;
    if (task.is_async)
        work = c10::make_intrusive<StreamWork>(rank_, task.type, std::move(call.remains), stream,
                                               lane.communicator);
    if (failure)
        std::rethrow_exception(failure);
    return work;
}

WorkPtr Backend::run(Lane &lane, const Task &task, Body body) {
    TORCH_CHECK_VALUE(task.device.is_cpu() || task.device.is_cuda(),
                      "allfold: tensors must be on the CPU or on a CUDA device, not on ",
                      task.device);
    if (&lane == &collectives_)
        sequence_++;
    WorkPtr work =
        task.device.is_cpu() ? run_on_host(lane, task, body) : run_on_stream(lane, task, body);
    if (work && has_batches_)
        add_to_batch(work);
    return work;
}

// A barrier also stands for the CUDA work before it, as NCCL's does.
void Backend::await_streams(std::optional<at::Device> device) {
    std::unique_lock turn(collectives_.communicator->turn);
    std::optional<c10::Stream> side_stream = collectives_.side_stream;
    turn.unlock();
    if (side_stream)
        side_stream->synchronize();
    if (gpu_ >= 0)
        device = at::Device(at::kCUDA, gpu_);
    if (device && device->is_cuda())
        current_stream(*device).synchronize();
}

} // namespace allfold_torch
