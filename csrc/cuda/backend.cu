#include "cuda/stages.cuh"

namespace poptimal::cuda {

const Backend& backend() {
  static const Backend table = {"cuda",     true,   workspace_bytes, survey,   render,  moments,
                                accumulate, factor, score,           variance, run_aria};
  return table;
}

}  // namespace poptimal::cuda
