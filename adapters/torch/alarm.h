// Tells the program of CUDA calls that fail after they have returned.
#pragma once

#include "communicator.h"

namespace allfold_torch {

// From now on such a failure raises DistBackendError in the main thread, wherever that is, unless
// a call has raised it first.
void raise_hidden_failures(const std::shared_ptr<Communicator> &communicator);

} // namespace allfold_torch
