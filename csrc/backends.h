#pragma once

#include <string>
#include <vector>

#include "operations.h"

namespace poptimal {

// The back ends that were built, less those that this processor cannot run. The CPU's come fastest
// first.
std::vector<const Backend*> available_backends();

// The compiler and the architectures of the CUDA back end, or nothing if it was not built.
std::string cuda_build();

}  // namespace poptimal
