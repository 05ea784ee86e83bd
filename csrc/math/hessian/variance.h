// A pixel's variance, J Sigma J^T summed over its channels.
//
// A pair's row in channel c is x B with x = (u_c m, v e_c), so it adds |x C|^2 for any C with
// C C^T = B Sigma B^T. That product is as large as 1 / lambda in directions that x barely has, so
// only a factor, squared last, keeps the digits.
#pragma once

#include "math/hessian/factor.h"

namespace poptimal {

// The covariance factor projected into one view: the first six columns of a lower-triangular C, and
// the sum of squares of the other three.
template <class F>
struct ProjectedFactor {
  F lower[39];
  F rest;

  POPTIMAL_INLINE static constexpr int at(int row, int column) {
    return column * kRows - column * (column + 1) / 2 + row;
  }

  // Folds a column of B Q into C by Givens rotations. It is used up.
  POPTIMAL_INLINE void add(F* z) {
    POPTIMAL_UNROLL
    for (int k = 0; k < kConicRows; ++k) {
      const F pivot = lower[at(k, k)], square = pivot * pivot + z[k] * z[k];
      const MaskOf<F> rotates = square > 1e-36f;
      const F inverse = 1.f / square_root(square);
      const F cosine = select(rotates, pivot * inverse, F(1.f)),
              sine = select(rotates, z[k] * inverse, F(0.f));
      POPTIMAL_UNROLL
      for (int r = 0; r < kRows; ++r) {
        if (r < k) continue;
        const F old = lower[at(r, k)];
        lower[at(r, k)] = cosine * old + sine * z[r];
        z[r] = cosine * z[r] - sine * old;
      }
    }
    add_color(z);
  }
  POPTIMAL_INLINE void add_color(const F* z) { rest = rest + dot3(z + kConicRows, z + kConicRows); }

  // What a pair adds to its pixel's variance. V is F, or a vector of pixels when F is float.
  template <class V>
  POPTIMAL_INLINE V of(const Pair<V, 3>& pair, const Whitened<V>& z) const {
    const V m[kConicRows] = {1.f, z.z1, z.z2, z.z1 * z.z1, z.z1 * z.z2, z.z2 * z.z2};
    V sum = pair.v * pair.v * rest;
    POPTIMAL_UNROLL
    for (int k = 0; k < kConicRows; ++k) {
      V conic = m[k] * lower[at(k, k)];
      POPTIMAL_UNROLL
      for (int r = 0; r < kConicRows; ++r)
        if (r > k) conic = conic + m[r] * lower[at(r, k)];
      POPTIMAL_UNROLL
      for (int c = 0; c < 3; ++c) {
        const V term = pair.u[c] * conic + pair.v * lower[at(kConicRows + c, k)];
        sum = sum + term * term;
      }
    }
    return sum;
  }
};
constexpr int kProjectedFloats = sizeof(ProjectedFactor<float>) / sizeof(float);

template <class F, class FactorReader>
POPTIMAL_INLINE ProjectedFactor<F> project_factor(const Jacobian<F>& b, const Columns& columns,
                                                  Structure structure, FactorReader& factor) {
  Root<F, kRows> root;  // B itself
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r) root.column[p][r] = moves(p, r) ? b.column[p][r] : F(0.f);
  }
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) root.color[c] = b.shading.lit[c];

  ProjectedFactor<F> projected = {};
  if (structure == Structure::kBlock) {
    for_each_factor_column(root, b.shading.basis, columns, factor,
                           [&](F* z, bool dense) POPTIMAL_LAMBDA {
                             dense ? projected.add(z) : projected.add_color(z);
                           });
    return projected;
  }
  // The columns go through memory, so that the rotations are compiled once and not for each.
  const F* variance = factor(0, factor_width(structure, Change::kLinear, columns));
  F kept[kGeometry + 1][kRows];
  int count = 0, end = columns.geometry;
  const auto keep = [&](const F* column, F scale) POPTIMAL_LAMBDA {
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r) kept[count][r] = column[r] * scale;
    ++count;
  };
  if (structure == Structure::kBlock2) {
    end = for_each_pair(root, b.shading.basis, columns, variance, static_cast<const F*>(nullptr),
                        [&](const F* first, const F* second, const F*) POPTIMAL_LAMBDA {
                          keep(first, 1.f);
                          keep(second, 1.f);
                        });
  } else {
    POPTIMAL_UNROLL
    for (int p = 0; p < kGeometry; ++p)
      if (columns.place[p] >= 0) keep(root.column[p], square_root(variance[columns.place[p]]));
  }
  for (int i = 0; i < count; ++i) projected.add(kept[i]);
  for_each_coefficient(b.shading.basis, columns, [&](int place, int c, F basis) POPTIMAL_LAMBDA {
    if (c > 0 || place >= end)
      projected.rest = projected.rest + basis * basis * root.color[c] * variance[place];
  });
  return projected;
}

}  // namespace poptimal
