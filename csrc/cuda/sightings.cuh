// Feeds the lift. A thread owns one Gaussian in one view, and neighbouring threads own the same
// Gaussian, so its parameters and its history are read once for the whole batch.
#pragma once

#include "cuda/stages.cuh"

namespace poptimal::cuda {

// Returns false if the view does not blend the Gaussian.
__device__ __forceinline__ bool load_sighting(const Moments& p, int view, int n,
                                              Sighting<float>& s) {
  const int slot = p.slot(view, n);
  if (slot < 0) return false;
  const float* sums = p.sums + size_t(slot) * p.stride;
  if (!(sums[0] > 0.f)) return false;

  float raw[kGeometry];
  load_geometry(p.scene, n, raw);
  const Camera camera = p.cameras[view];
  differentiate(raw, p.scene.sh + size_t(n) * 3 * p.scene.coefficients, p.scene.coefficients,
                camera, p.settings, s.b);
  POPTIMAL_UNROLL
  for (int first = 0; first < FullLayout::kSums; first += 4) {
    const Floats<4> quad =
        first < p.stride ? *reinterpret_cast<const Floats<4>*>(sums + first) : Floats<4>{};
    POPTIMAL_UNROLL
    for (int i = 0; i < 4; ++i)
      if (first + i < FullLayout::kSums) s.sums[first + i] = quad.v[i];
  }
  return true;
}

}  // namespace poptimal::cuda
