// Stands in for the header of all operators, which c10d includes and which doubles its compile
// time.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>
