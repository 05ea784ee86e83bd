// A pixel's variance, J Sigma J^T summed over its channels.
//
// A pair's row in channel c is x B with x = (u_c m, v e_c), so it adds |x C|^2 for any C with
// C C^T = B Sigma B^T. That product is as large as 1 / lambda in directions that x barely has, so
// only a factor, squared last, keeps the digits.
#pragma once

#include "math/prior.h"

namespace poptimal {

// The first six columns of a lower-triangular C, and the sum of squares of the other three.
template <class F>
struct Spread {
  F lower[39];
  F rest;

  POPTIMAL_INLINE static constexpr int at(int row, int column) {
    return column * kRows - column * (column + 1) / 2 + row;
  }

  // Rotates a column of B Q into C. It is used up.
  POPTIMAL_INLINE void add(F* z) {
    POPTIMAL_UNROLL
    for (int k = 0; k < kShapeRows; ++k) {
      const F pivot = lower[at(k, k)], square = pivot * pivot + z[k] * z[k];
      const MaskOf<F> turns = square > 1e-36f;
      const F inverse = 1.f / square_root(square);
      const F cosine = select(turns, pivot * inverse, F(1.f)),
              sine = select(turns, z[k] * inverse, F(0.f));
      POPTIMAL_UNROLL
      for (int r = 0; r < kRows; ++r) {
        if (r < k) continue;
        const F old = lower[at(r, k)];
        lower[at(r, k)] = cosine * old + sine * z[r];
        z[r] = cosine * z[r] - sine * old;
      }
    }
    add_colour(z);
  }
  POPTIMAL_INLINE void add_colour(const F* z) {
    rest = rest + dot3(z + kShapeRows, z + kShapeRows);
  }

  // What a pair adds to its pixel's variance. V is F, or a vector of pixels when F is float.
  template <class V>
  POPTIMAL_INLINE V of(const Pair<V, 3>& pair, const Whitened<V>& z) const {
    const V m[kShapeRows] = {1.f, z.z1, z.z2, z.z1 * z.z1, z.z1 * z.z2, z.z2 * z.z2};
    V sum = pair.v * pair.v * rest;
    POPTIMAL_UNROLL
    for (int k = 0; k < kShapeRows; ++k) {
      V shape = m[k] * lower[at(k, k)];
      POPTIMAL_UNROLL
      for (int r = 0; r < kShapeRows; ++r)
        if (r > k) shape = shape + m[r] * lower[at(r, k)];
      POPTIMAL_UNROLL
      for (int c = 0; c < 3; ++c) {
        const V term = pair.u[c] * shape + pair.v * lower[at(kShapeRows + c, k)];
        sum = sum + term * term;
      }
    }
    return sum;
  }
};
constexpr int kSpreadFloats = sizeof(Spread<float>) / sizeof(float);

template <class F, class Prior>
POPTIMAL_INLINE Spread<F> find_spread(const Jacobian<F>& b, const Selection& selection,
                                      Structure structure, Prior& prior) {
  Root<F, kRows> root;  // B itself
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r) root.column[p][r] = moves(p, r) ? b.column[p][r] : F(0.f);
  }
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) root.colour[c] = b.shading.lit[c];

  Spread<F> spread = {};
  if (structure == Structure::kBlock) {
    for_each_factor_column(root, b.shading.basis, selection, prior,
                           [&](F* z, bool dense)
                               POPTIMAL_LAMBDA { dense ? spread.add(z) : spread.add_colour(z); });
    return spread;
  }
  // The columns go through memory, so that the rotations are compiled once and not for each.
  const F* variance = prior(0, prior_width(structure, Change::kLinear, selection));
  F columns[kGeometry + 1][kRows];
  int count = 0, end = selection.geometry;
  const auto keep = [&](const F* column, F scale) POPTIMAL_LAMBDA {
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r) columns[count][r] = column[r] * scale;
    ++count;
  };
  if (structure == Structure::kBlock2) {
    end = for_each_pair(root, b.shading.basis, selection, variance, static_cast<const F*>(nullptr),
                        [&](const F* first, const F* second, const F*) POPTIMAL_LAMBDA {
                          keep(first, 1.f);
                          keep(second, 1.f);
                        });
  } else {
    POPTIMAL_UNROLL
    for (int p = 0; p < kGeometry; ++p)
      if (selection.place[p] >= 0) keep(root.column[p], square_root(variance[selection.place[p]]));
  }
  for (int i = 0; i < count; ++i) spread.add(columns[i]);
  for_each_coefficient(b.shading.basis, selection, [&](int place, int c, F basis) POPTIMAL_LAMBDA {
    if (c > 0 || place >= end)
      spread.rest = spread.rest + basis * basis * root.colour[c] * variance[place];
  });
  return spread;
}

}  // namespace poptimal
