// Stands in for csrc/backends.cpp: the CUDA back end alone, on tensors that torch takes for a
// CPU's.
#include "backends.h"

namespace poptimal {
namespace cuda {
const Backend& backend();
}

std::vector<const Backend*> available_backends() {
  static Backend emulated = cuda::backend();
  emulated.on_gpu = false;
  return {&emulated};
}

std::string cuda_build() { return ""; }

}  // namespace poptimal
