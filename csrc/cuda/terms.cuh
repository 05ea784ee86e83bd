// Feeds the chain rule. A thread owns one Gaussian in one view, and neighbouring threads own the
// same Gaussian, so its parameters and its history are read once for the whole batch.
#pragma once

#include "cuda/stages.cuh"

namespace poptimal::cuda {

__device__ __forceinline__ void load_jacobian(const Batch& batch, int view, int n,
                                              Jacobian<float>& b) {
  float raw[kGeometry];
  load_geometry(batch.scene, n, raw);
  const Camera camera = batch.camera(view);
  const float* sh = batch.scene.sh + size_t(n) * 3 * batch.scene.coefficients;
  differentiate(raw, sh, batch.scene, camera, batch.settings, b);
}

// Returns false if the view does not blend the Gaussian.
template <bool Gradient = false>
__device__ __forceinline__ bool load_terms(const SummedBatch& p, int view, int n,
                                           SplatTerms<float>& s) {
  const int slot = p.slot(view, n);
  if (slot < 0) return false;
  const float* sums = p.sums_of(view) + size_t(slot) * p.stride;
  if (!(sums[0] > 0.f)) return false;
  load_jacobian(p, view, n, s.b);
  if constexpr (Gradient) {
    POPTIMAL_UNROLL
    for (int i = 0; i < kGradientSums; ++i) s.sums[i] = sums[first_gradient_sum(p.layout) + i];
    s.interpret_gradient(p.layout, p.settings);
  } else {
    POPTIMAL_UNROLL
    for (int first = 0; first < s.kSums; first += 4) {
      const Floats<4> quad =
          first < p.stride ? *reinterpret_cast<const Floats<4>*>(sums + first) : Floats<4>{};
      POPTIMAL_UNROLL
      for (int i = 0; i < 4; ++i) s.sums[first + i] = quad.v[i];
    }
    s.interpret(p.layout, p.settings);
    if (p.layout == Sums::kDepthFit) s.depth_moment = sums[kDepthMoment];
  }
  return true;
}

// The `factor` of math/factor.h.
struct FactorRow {
  const float* row;

  __device__ __forceinline__ FactorRow(const CovarianceFactor& covariance, int n)
      : row(covariance.factor + size_t(n) * covariance.factor_stride) {}
  POPTIMAL_INLINE const float* operator()(int offset, int) const { return row + offset; }
};

}  // namespace poptimal::cuda
