// The Jacobian is most of the lift's code, so it is compiled once, here.
#include "cpu/sightings.h"

namespace poptimal::POPTIMAL_ISA {

void load_sighting(const Moments& p, int view, const int* ids, const int* slots,
                   Sighting<Lanes>& s) {
  Lanes raw[kGeometry], sh[3 * kMaxCoefficients];
  load_geometry(p.scene, ids, raw);
  load_sh(p.scene, ids, sh);
  const int count = std::min(p.stride, FullLayout::kSums);
  Rows(p.sums, p.stride, slots).load(0, count, s.sums);
  std::fill(s.sums + count, s.sums + FullLayout::kSums, Lanes(0.f));
  const Camera camera = p.cameras[view];
  differentiate(raw, sh, p.scene.coefficients, camera, p.settings, s.b);
}

}  // namespace poptimal::POPTIMAL_ISA
