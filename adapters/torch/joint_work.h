// Several calls as one work, which is what coalescing returns.
#pragma once

#include "host_work.h"

namespace allfold_torch {

class JointWork : public c10d::Work {
  public:
    JointWork(int rank, std::vector<WorkPtr> parts)
        : Work(rank, c10d::OpType::COALESCED), parts_(std::move(parts)) {
    }

    bool isCompleted() override {
        return std::all_of(parts_.begin(), parts_.end(),
                           [](const WorkPtr &part) { return part->isCompleted(); });
    }

    bool isSuccess() const override {
        return !exception();
    }

    std::exception_ptr exception() const override {
        for (const WorkPtr &part : parts_)
            if (std::exception_ptr failure = part->exception())
                return failure;
        return nullptr;
    }

    bool wait(std::chrono::milliseconds timeout) override {
        if (timeout > kNoTimeout)
            await_within(*this, timeout, rank_);
        for (const WorkPtr &part : parts_)
            part->wait();
        return true;
    }

    void synchronize() override {
        for (const WorkPtr &part : parts_)
            part->synchronize();
    }

    Tensors result() override {
        Tensors all;
        for (const WorkPtr &part : parts_)
            for (at::Tensor &tensor : part->result())
                all.push_back(std::move(tensor));
        return all;
    }

    FuturePtr getFuture() override {
        std::vector<c10::Device> devices;
        for (const WorkPtr &part : parts_)
            for (c10::Device device : part->getFuture()->devices())
                devices.push_back(device);
        auto whole = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
        auto left = std::make_shared<std::atomic<size_t>>(parts_.size() + 1);
        auto count = [self = c10::intrusive_ptr<JointWork>::reclaim_copy(this), whole, left] {
            if (--*left == 0)
                self->fulfil(*whole);
        };
        for (const WorkPtr &part : parts_)
            part->getFuture()->addCallback([count](c10::ivalue::Future &) { count(); });
        count();
        return whole;
    }

  private:
    void fulfil(c10::ivalue::Future &whole) {
        try {
            for (const WorkPtr &part : parts_)
                part->getFuture()->waitAndThrow();
        } catch (const std::exception &) {
            return whole.setError(std::current_exception());
        }
        whole.markCompleted(result());
    }

    std::vector<WorkPtr> parts_;
};

} // namespace allfold_torch
