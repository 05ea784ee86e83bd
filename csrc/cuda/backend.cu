#include "cuda/stages.cuh"

namespace poptimal::cuda {

const Backend& backend() {
  static const Backend table = {
      "cuda",  true,          workspace_bytes, lists_bytes,      cull,  render,
      moments, accumulate,    factorize,       pair_eigenvalues, score, variance,
      pose,    pose_gradient, run_aria,        run_space};
  return table;
}

}  // namespace poptimal::cuda
