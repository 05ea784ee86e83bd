// Which parameters a Hessian covers.
#pragma once

#include "math/gaussians.h"

namespace poptimal {

// They are numbered from 0, in the order of math/gaussians.h.
struct Columns {
  int place[kGeometry];  // of each geometry parameter; -1 when it is left out
  int geometry;          // how many of those are in
  int first_coefficient, end_coefficient;
  int size;

  POPTIMAL_INLINE bool has_coefficient(int k) const {
    return k >= first_coefficient && k < end_coefficient;
  }
  POPTIMAL_INLINE int color_place(int k, int channel) const {
    return geometry + 3 * (k - first_coefficient) + channel;
  }
};

}  // namespace poptimal
