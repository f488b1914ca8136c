// Calls on CUDA tensors. They go through PyTorch's generic streams and events, and so need no
// CUDA header.
#pragma once

#include <c10/core/Event.h>

#include "host_work.h"

namespace allfold_torch {

bool is_cuda_initialised();
c10::Stream current_stream(at::Device device);
bool is_capturing(c10::Stream stream);

// A stream for asynchronous calls.
c10::Stream take_side_stream(at::Device device);

// Makes `waiter` wait for what has been queued on `source`.
void order_streams(c10::Stream source, c10::Stream waiter);

// A call that has been queued on a side stream, which is the current one at construction.
class StreamWork : public c10d::Work {
  public:
    StreamWork(int rank, c10d::OpType type, Remains remains, c10::Stream stream,
               std::shared_ptr<Communicator> communicator);
    ~StreamWork() override;

    bool isCompleted() override;
    bool isSuccess() const override;
    std::exception_ptr exception() const override;
    bool wait(std::chrono::milliseconds timeout) override;
    void synchronize() override;
    void blockCurrentStream() override;
    Tensors result() override;
    FuturePtr getFuture() override;

  private:
    Tensors held_; // until a stream of the program has waited for the call; under mutex_
    Tensors results_;
    c10::Stream stream_;
    c10::Event ended_{c10::kCUDA};
    FuturePtr future_;
    std::shared_ptr<Communicator> communicator_;
};

} // namespace allfold_torch
