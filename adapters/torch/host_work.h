// Asynchronous calls on CPU tensors, and the threads that complete their futures.
#pragma once

#include <torch/csrc/distributed/c10d/Work.hpp>

#include <condition_variable>
#include <list>

#include "call.h"
#include "communicator.h"

namespace allfold_torch {

using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using FuturePtr = c10::intrusive_ptr<c10::ivalue::Future>;

// Polls. Returns whether the work has completed in time.
bool completes_within(c10d::Work &work, std::chrono::milliseconds timeout);

// The same, but throws. The call goes on.
void await_within(c10d::Work &work, std::chrono::milliseconds timeout, int rank);

class HostWork;

// A group's calls that have not ended. It keeps their tensors, also if the program drops the work.
// Nothing that may take the GIL, as dropping a tensor may, is done under its lock.
class Backlog : public std::enable_shared_from_this<Backlog> {
  public:
    WorkPtr add(int rank, c10d::OpType type, Remains remains);

    // Waits for the collectives.
    void settle_collectives();

    // Gives all calls GRACE between them. Returns whether they have ended.
    bool settle_briefly();

    // Waits for all calls, and for their futures' callbacks.
    void close();

  private:
    friend HostWork;
    using Entry = c10::intrusive_ptr<HostWork>;

    std::list<Entry> list_open();
    void remove(HostWork &work);
    void reap_one();
    void complete_later(Entry work);
    void start_helper(std::function<void()> job);
    void complete_in_order();

    std::mutex lock_;
    std::condition_variable changed_;
    std::list<Entry> open_;
    std::deque<Entry> promised_; // collectives whose futures have been asked for
    int helpers_ = 0;
    bool has_completer_ = false, is_closed_ = false;
};

class HostWork : public c10d::Work {
  public:
    HostWork(int rank, c10d::OpType type, Remains remains, std::shared_ptr<Backlog> backlog)
        : Work(rank, type), remains_(std::move(remains)), backlog_(std::move(backlog)) {
    }

    bool isCompleted() override;
    bool wait(std::chrono::milliseconds timeout) override;
    Tensors result() override;
    FuturePtr getFuture() override;

  private:
    friend Backlog;

    bool advance(bool blocks);
    bool collect(bool blocks);
    void fulfil(const FuturePtr &future);

    std::mutex driving_; // held by the one thread that waits for the requests
    Remains remains_;
    size_t collected_ = 0;
    std::exception_ptr failure_;
    FuturePtr future_; // under mutex_
    std::shared_ptr<Backlog> backlog_;
    std::list<Backlog::Entry>::iterator place_;
};

} // namespace allfold_torch
