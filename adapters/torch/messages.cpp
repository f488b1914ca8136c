// Sends and receives, and coalescing, which CUDA messages need in order to advance together.
#include "backend.h"
#include "joint_work.h"
#include "stream_work.h"

namespace allfold_torch {

using c10d::OpType;

WorkPtr Backend::exchange(const std::vector<Message> &messages) {
    Task task{messages[0].type, messages[0].tensor.device(), true, c10d::kUnsetTimeout};
    return run(messages_, task, [&](Call &call) {
        std::vector<void *> buffers;
        for (const Message &each : messages)
            buffers.push_back(each.type == OpType::SEND ? call.source(each.tensor)
                                                        : call.output(each.tensor));
        auto issue_all = [&] {
            for (size_t i = 0; i < messages.size(); i++) {
                const auto &[type, tensor, peer, tag] = messages[i];
                call.issued(type == OpType::SEND
                                ? allfold_send(call.comm, buffers[i], count_of(tensor),
                                               dtype_of(tensor), peer, tag, &call.options)
                                : allfold_recv(call.comm, buffers[i], count_of(tensor),
                                               dtype_of(tensor), peer, tag, &call.options));
            }
        };
        if (messages.size() == 1)
            return issue_all();
        allfold_group_start();
        try {
            issue_all();
        } catch (const std::exception &) {
            allfold_group_end(nullptr);
            throw;
        }
        check(allfold_group_end(nullptr));
    });
}

// A message that waits for the end of its batch has no work of its own, as with NCCL.
WorkPtr Backend::post(Message message) {
    if (has_batches_ && message.tensor.is_cuda()) {
        std::lock_guard locked(batches_lock_);
        if (auto batch = batches_.find(std::this_thread::get_id()); batch != batches_.end()) {
            batch->second.messages.push_back(std::move(message));
            return {};
        }
    }
    return exchange({std::move(message)});
}

WorkPtr Backend::send(Tensors &tensors, int peer, int tag) {
    return post({OpType::SEND, only(tensors), peer, tag});
}

WorkPtr Backend::recv(Tensors &tensors, int peer, int tag) {
    return post({OpType::RECV, only(tensors), peer, tag});
}

WorkPtr Backend::recvAnysource(Tensors &, int) {
    C10_THROW_ERROR(NotImplementedError,
                    "allfold: a receive must name its source. Pass src, or post an irecv for each "
                    "rank that may send");
}

// batch_isend_irecv asks this. Without CUDA it then returns a work for each message, as on Gloo.
bool Backend::supportsCoalescing() const {
    return is_cuda_initialised();
}

// A batch that an exception left open is dropped.
void Backend::startCoalescing() {
    Batch dropped;
    std::lock_guard locked(batches_lock_);
    std::swap(dropped, batches_[std::this_thread::get_id()]);
    has_batches_ = true;
}

void Backend::add_to_batch(const WorkPtr &work) {
    std::lock_guard locked(batches_lock_);
    if (auto batch = batches_.find(std::this_thread::get_id()); batch != batches_.end())
        batch->second.works.push_back(work);
}

WorkPtr Backend::endCoalescing() {
    std::unique_lock locked(batches_lock_);
    auto ended = batches_.extract(std::this_thread::get_id());
    has_batches_ = !batches_.empty();
    locked.unlock();
    TORCH_CHECK(ended, "allfold: this thread has not started coalescing");
    Batch &batch = ended.mapped();
    if (!batch.messages.empty())
        batch.works.push_back(exchange(batch.messages));
    if (batch.works.size() == 1)
        return batch.works[0];
    return c10::make_intrusive<JointWork>(rank_, std::move(batch.works));
}

} // namespace allfold_torch
