// Asynchronous calls on CPU tensors, and the threads that complete their futures.
#include "host_work.h"

#include <c10/util/thread_name.h>

#include <thread>

namespace allfold_torch {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

static thread_local const Backlog *helped = nullptr;

bool completes_within(c10d::Work &work, milliseconds timeout) {
    for (Clock::time_point start = Clock::now(); !work.isCompleted();) {
        Clock::duration waited = Clock::now() - start;
        if (std::chrono::duration_cast<milliseconds>(waited) >= timeout)
            return false;
        if (waited < milliseconds(1))
            std::this_thread::yield();
        else
            std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
    return true;
}

void await_within(c10d::Work &work, milliseconds timeout, int rank) {
    if (completes_within(work, timeout))
        return;
    std::string text = c10::str("rank ", rank, " waited ", timeout.count(), " ms for its ",
                                c10d::opTypeToString(work.retrieveOpType()), ", which goes on");
    std::rethrow_exception(make_error(ALLFOLD_ERR_TIMEOUT, text.c_str()));
}

// ---- One call ----

bool HostWork::collect(bool blocks) {
    for (; collected_ < remains_.requests.size(); collected_++) {
        allfold_request *request = remains_.requests[collected_];
        int done = 1;
        allfold_status status =
            blocks ? allfold_request_wait(request) : allfold_request_test(request, &done);
        if (status != ALLFOLD_OK && !failure_)
            failure_ = make_error(status);
        else if (!done)
            return false;
    }
    try {
        if (!failure_)
            remains_.unpack();
    } catch (const std::exception &) {
        failure_ = std::current_exception();
    }
    return true;
}

bool HostWork::advance(bool blocks) {
    std::unique_lock driver(driving_, std::defer_lock);
    if (blocks)
        driver.lock();
    else if (!driver.try_lock())
        return Work::isCompleted();
    if (Work::isCompleted())
        return true;
    if (!collect(blocks))
        return false;
    std::unique_lock locked(mutex_);
    completed_ = true;
    exception_ = failure_;
    FuturePtr future = future_;
    locked.unlock();
    driver.unlock();
    remains_.held.clear();
    backlog_->remove(*this);
    if (future)
        fulfil(future);
    return true;
}

void HostWork::fulfil(const FuturePtr &future) {
    if (failure_)
        future->setError(failure_);
    else
        future->markCompleted(remains_.results);
}

bool HostWork::isCompleted() {
    return advance(false);
}

bool HostWork::wait(milliseconds timeout) {
    if (timeout > kNoTimeout)
        await_within(*this, timeout, rank_);
    advance(true);
    // Another thread may have ended the call, and not yet have come to its future.
    std::unique_lock locked(mutex_);
    FuturePtr future = future_;
    locked.unlock();
    if (future)
        future->wait();
    if (failure_)
        std::rethrow_exception(failure_);
    synchronize();
    return true;
}

Tensors HostWork::result() {
    return remains_.results;
}

FuturePtr HostWork::getFuture() {
    std::unique_lock locked(mutex_);
    if (future_)
        return future_;
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    bool has_ended = completed_;
    locked.unlock();
    if (has_ended)
        fulfil(future_);
    else
        backlog_->complete_later(c10::intrusive_ptr<HostWork>::reclaim_copy(this));
    return future_;
}

// ---- A group's calls ----

WorkPtr Backlog::add(int rank, c10d::OpType type, Remains remains) {
    reap_one();
    reap_one();
    Entry work = c10::make_intrusive<HostWork>(rank, type, std::move(remains), shared_from_this());
    std::lock_guard locked(lock_);
    work->place_ = open_.insert(open_.end(), work);
    return work;
}

void Backlog::remove(HostWork &work) {
    std::list<Entry> removed;
    std::lock_guard locked(lock_);
    removed.splice(removed.end(), open_, work.place_);
}

// Looks at the calls in turn for one that the program has dropped.
void Backlog::reap_one() {
    std::unique_lock locked(lock_);
    if (open_.empty())
        return;
    Entry dropped = open_.front().use_count() == 1 ? open_.front() : Entry();
    open_.splice(open_.end(), open_, open_.begin());
    locked.unlock();
    if (dropped)
        dropped->advance(false);
}

std::list<Backlog::Entry> Backlog::list_open() {
    std::lock_guard locked(lock_);
    return open_;
}

void Backlog::settle_collectives() {
    for (const Entry &work : list_open())
        if (!c10d::isP2POp(work->retrieveOpType()))
            work->advance(true);
}

bool Backlog::settle_briefly() {
    Clock::time_point end = Clock::now() + GRACE;
    for (const Entry &work : list_open())
        if (!completes_within(*work, std::chrono::duration_cast<milliseconds>(end - Clock::now())))
            return false;
    return true;
}

void Backlog::close() {
    for (const Entry &work : list_open())
        work->advance(true);
    std::unique_lock locked(lock_);
    is_closed_ = true;
    changed_.notify_all();
    changed_.wait(locked, [this] { return helpers_ == (helped == this ? 1 : 0); });
}

// ---- Futures ----

// Needs the lock.
void Backlog::start_helper(std::function<void()> job) {
    std::thread([self = shared_from_this(), job = std::move(job)]() mutable {
        c10::setThreadName("allfold-futures");
        helped = self.get();
        std::exchange(job, nullptr)();
        std::lock_guard locked(self->lock_);
        self->helpers_--;
        self->changed_.notify_all();
    }).detach();
    helpers_++;
}

void Backlog::complete_in_order() {
    for (;;) {
        std::unique_lock locked(lock_);
        changed_.wait(locked, [this] { return is_closed_ || !promised_.empty(); });
        if (promised_.empty())
            return;
        Entry work = std::move(promised_.front());
        promised_.pop_front();
        locked.unlock();
        work->advance(true);
    }
}

// Collectives end in order, so one thread serves them. Messages end in any order. And that thread
// cannot serve a future that a callback may wait for, as PowerSGD's do: it may itself be waiting
// for that callback, also for one of another group. Once the group is closed it has left.
void Backlog::complete_later(Entry work) {
    std::lock_guard locked(lock_);
    if (c10d::isP2POp(work->retrieveOpType()) || helped || is_closed_) {
        start_helper([work] { work->advance(true); });
    } else {
        if (!has_completer_)
            start_helper([this] { complete_in_order(); });
        has_completer_ = true;
        promised_.push_back(std::move(work));
        changed_.notify_all();
    }
}

} // namespace allfold_torch
