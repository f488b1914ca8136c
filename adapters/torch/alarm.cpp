// Tells the program of CUDA calls that fail after they have returned.
#include "alarm.h"

#include <Python.h>
#include <c10/util/thread_name.h>

#include <thread>

namespace allfold_torch {

using Watched = std::shared_ptr<Communicator>;

// Runs in the main thread, between two bytecodes.
static int raise_failure(void *argument) {
    std::unique_ptr<Watched> communicator(static_cast<Watched *>(argument));
    std::string text = (*communicator)->take_hidden_failure();
    if (text.empty())
        return 0;
    // The exception may land where it is swallowed.
    fprintf(stderr, "%s\n", text.c_str());
    PyObject *module = PyImport_ImportModule("torch.distributed");
    PyObject *type = module ? PyObject_GetAttrString(module, "DistBackendError") : nullptr;
    if (type)
        PyErr_SetString(type, text.c_str());
    Py_XDECREF(type);
    Py_XDECREF(module);
    return -1;
}

// Returns whether the communicator needs no more watching.
static bool look_at(const std::weak_ptr<Communicator> &watched) {
    Watched communicator = watched.lock();
    if (!communicator || !communicator->hides_failure())
        return !communicator;
    auto *argument = new Watched(communicator);
    if (Py_AddPendingCall(raise_failure, argument) == 0)
        return true;
    delete argument;
    return false;
}

struct Alarm {
    std::mutex lock;
    std::vector<std::weak_ptr<Communicator>> watched;

    // The thread ends with the list.
    void serve() {
        c10::setThreadName("allfold-alarm");
        for (bool goes_on = true; goes_on;) {
            std::this_thread::sleep_for(std::chrono::milliseconds(2));
            std::lock_guard locked(lock);
            std::erase_if(watched, look_at);
            goes_on = !watched.empty();
        }
    }
};

void raise_hidden_failures(const Watched &communicator) {
    static Alarm *alarm = new Alarm; // its thread may outlast static destructors
    std::lock_guard locked(alarm->lock);
    if (alarm->watched.empty())
        std::thread(&Alarm::serve, alarm).detach();
    alarm->watched.push_back(communicator);
}

} // namespace allfold_torch
