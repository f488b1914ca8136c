/* Work on the device. A task starts, on a thread of its own, when those before it are done; streams
 * and graphs only say which those are. */
#ifndef ALLFOLD_TESTS_GPU_EMULATOR_TASKS_H
#define ALLFOLD_TESTS_GPU_EMULATOR_TASKS_H

#include <functional>

#include "devices.h"

/* Runs without the lock, and is destroyed with it. */
using Work = std::function<void()>;

struct Task {
    Context *context = nullptr;
    Work work;
    int awaited = 0;
    std::vector<Ref<Task>> followers;
    bool is_done = false;
    int64_t done_at = 0;
};

using Tasks = std::vector<Ref<Task>>;

/* `work` may be empty, and members of `after` null. */
Ref<Task> task_add(Context *context, const Tasks &after, Work work);
bool task_is_done(const Ref<Task> &task);

/* Runs it on an idle thread, or on a new one. The caller holds the lock. */
void thread_run(Work work);

/* Gives the processor away, for longer the longer a wait has lasted. A long sleep pays for many
 * passes, since device code looks for a failure only once in so many. */
class Patience {
    int passes = 0;
    int64_t since = 0, slept_ahead = 0;

  public:
    void pause();
    void reset() {
        passes = slept_ahead = 0;
    }
};

#endif
