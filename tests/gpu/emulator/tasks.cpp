/* Runs tasks on a pool of threads that grows as far as they need. */
#include "tasks.h"

#include <sched.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <ctime>

struct Worker {
    pthread_cond_t woken = PTHREAD_COND_INITIALIZER;
    Work work;
};

using IdleWorkers = std::vector<Worker *>;

static void *serve(void *argument) {
    auto *self = static_cast<Worker *>(argument);
    for (;;) {
        self->work();
        Locked locked;
        self->work = nullptr;
        forever<IdleWorkers>().push_back(self);
        while (!self->work)
            pthread_cond_wait(&self->woken, &driver_lock);
    }
}

static void start_worker(Work work) {
    auto *worker = new Worker;
    worker->work = std::move(work);
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL})
        sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_t thread;
    if (pthread_create(&thread, nullptr, serve, worker) != 0) {
        report("cannot start a thread");
        abort();
    }
    pthread_setname_np(thread, "emulated-gpu");
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

void thread_run(Work work) {
    auto &idle = forever<IdleWorkers>();
    if (idle.empty())
        return start_worker(std::move(work));
    idle.back()->work = std::move(work);
    pthread_cond_signal(&idle.back()->woken);
    idle.pop_back();
}

static void run_from(Ref<Task> task);

/* Returns one task that is now ready, for this thread, and starts the others. */
static Ref<Task> finish(const Ref<Task> &first) {
    Ref<Task> kept;
    for (Tasks done = {first}; !done.empty();) {
        Ref<Task> task = done.back();
        done.pop_back();
        task->work = nullptr;
        task->is_done = true;
        task->done_at = nanoseconds_now();
        task->context->unfinished--;
        for (const Ref<Task> &next : task->followers) {
            if (--next->awaited > 0)
                continue;
            if (!next->work)
                done.push_back(next);
            else if (!kept)
                kept = next;
            else
                thread_run([next] { run_from(next); });
        }
        task->followers.clear();
    }
    announce();
    return kept;
}

static void run_from(Ref<Task> task) {
    while (task) {
        if (task->context->error == OK)
            task->work();
        Locked locked;
        task = finish(task);
    }
}

bool task_is_done(const Ref<Task> &task) {
    return !task || task->is_done;
}

Ref<Task> task_add(Context *context, const Tasks &after, Work work) {
    auto task = std::make_shared<Task>();
    task->context = context;
    task->work = std::move(work);
    context->unfinished++;
    for (const Ref<Task> &earlier : after)
        if (!task_is_done(earlier)) {
            earlier->followers.push_back(task);
            task->awaited++;
        }
    if (task->awaited == 0 && task->work)
        thread_run([task] { run_from(task); });
    else if (task->awaited == 0)
        finish(task);
    return task;
}

void Patience::pause() {
    constexpr int YIELDS = 3;
    constexpr int64_t SHORTEST = 20000, LONGEST = 2000000;
    if (slept_ahead > SHORTEST) {
        slept_ahead -= SHORTEST;
        return;
    }
    if (passes == 0)
        since = nanoseconds_now();
    if (passes < YIELDS) {
        passes++;
        sched_yield();
        return;
    }
    slept_ahead = std::clamp((nanoseconds_now() - since) / 4, SHORTEST, LONGEST);
    const timespec nap = {0, slept_ahead};
    nanosleep(&nap, nullptr);
}
