// The values that a scene may hold. Past these, float32 overflows somewhere between the parameters
// and the Hessian.
#pragma once

#include "math/gaussians.h"

namespace poptimal {

enum Field { kMeans, kScales, kQuats, kOpacities, kHarmonics, kFields };

struct Range {
  float low, high;

  template <class F>
  POPTIMAL_INLINE MaskOf<F> holds(F x) const {  // never for a NaN
    return (x >= low) & (x <= high);
  }
};

// For raw quaternions it is of the squared length.
POPTIMAL_INLINE constexpr Range limit(Form form, int field) {
  if (form != Form::kRaw) return {-1e30f, 1e30f};
  const Range raw[kFields] = {
      {-1e15f, 1e15f}, {-INFINITY, 25.f}, {1e-18f, 1e18f}, {-INFINITY, INFINITY}, {-1e6f, 1e6f}};
  return raw[field];
}

template <class F>
POPTIMAL_INLINE MaskOf<F> geometry_is_valid(const F* raw, Form form) {
  const F* q = raw + kQuat;
  MaskOf<F> valid = limit(form, kOpacities).holds(raw[kOpacity]);
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i)
    valid = valid & limit(form, kMeans).holds(raw[kMean + i]) &
            limit(form, kScales).holds(raw[kScale + i]);
  if (form == Form::kRaw)
    return valid & limit(form, kQuats).holds(q[0] * q[0] + dot3(q + 1, q + 1));
  POPTIMAL_UNROLL
  for (int i = 0; i < 4; ++i) valid = valid & limit(form, kQuats).holds(q[i]);
  return valid;
}

}  // namespace poptimal
