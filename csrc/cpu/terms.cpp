// The Jacobian is most of the chain rule's code, so it is compiled once, here.
#include "cpu/terms.h"

namespace poptimal::POPTIMAL_ISA {

void load_jacobian(const Batch& batch, int view, const int* ids, Jacobian<Lanes>& b) {
  Lanes raw[kGeometry], sh[3 * kMaxCoefficients];
  load_geometry(batch.scene, ids, raw);
  load_sh(batch.scene, ids, sh);
  const Camera camera = batch.camera(view);
  differentiate(raw, sh, batch.scene, camera, batch.settings, b);
}

void load_sums(const SummedBatch& p, int view, bool gradient, const int* slots,
               SplatTerms<Lanes>& s) {
  const Rows rows(p.sums_of(view), p.stride, slots);
  if (gradient) {
    rows.load(first_gradient_sum(p.layout), kGradientSums, s.sums);
    return s.interpret_gradient(p.layout, p.settings);
  }
  const int count = std::min(p.stride, s.kSums);
  rows.load(0, count, s.sums);
  std::fill(s.sums + count, s.sums + s.kSums, Lanes(0.f));
  s.interpret(p.layout, p.settings);
  if (p.layout == Sums::kDepthFit) rows.load(kDepthMoment, 1, &s.depth_moment);
}

}  // namespace poptimal::POPTIMAL_ISA
