// What one view does to one Gaussian's covariance Sigma = (H + lambda I)^-1, straight from its
// moments. Every result is a sum of terms that cannot be negative.
#pragma once

#include "math/hessian/factor.h"

namespace poptimal {

// For one parameter, or one direction, whose information grows by `ratio` times what it was.
template <class F>
POPTIMAL_INLINE F scalar_change(Change change, F variance, F ratio) {
  if (change == Change::kLogDet) return log_one_plus(ratio);
  if (change == Change::kLinear) return ratio;
  return variance * fast_divide(ratio, 1.f + ratio);
}

// A row of the factor of the diagonal or of block2.
template <class F>
struct SmallFactor {
  const F *variance, *scales;  // the second may be null

  template <class FactorReader>
  POPTIMAL_INLINE SmallFactor(Structure structure, Change change, const Columns& columns,
                              FactorReader& factor) {
    const int width = factor_width(structure, change, columns);
    variance = factor(0, width);
    scales = change == Change::kScaledFall ? variance + width - columns.size : nullptr;
  }

  // For a parameter that is joined to no other.
  POPTIMAL_INLINE F alone(Change change, int place, F entry) const {
    if (scales) entry = entry * scales[place] * scales[place];
    return scalar_change(change, variance[place], entry * variance[place]);
  }
};

template <class F, class FactorReader>
POPTIMAL_INLINE F diagonal_change(const SplatTerms<F>& s, const Columns& columns, Change change,
                                  FactorReader& factor) {
  const SmallFactor<F> row(Structure::kDiagonal, change, columns, factor);
  F total = 0.f;
  for_each_diagonal(s, columns, [&](int place, F entry) POPTIMAL_LAMBDA {
    total = total + row.alone(change, place, entry);
  });
  return total;
}

// The ratio of a's direction while b's stays unknown: |a|^2 - (a.b)^2 / (1 + |b|^2), in a form
// that does not cancel when the two are parallel.
template <int Rows, class F>
POPTIMAL_INLINE F marginal_ratio(const F* a, const F* b, F a_dot_b, F b_dot_b) {
  const F share = a_dot_b / (1.f + b_dot_b);
  F rest[Rows];
  POPTIMAL_UNROLL
  for (int r = 0; r < Rows; ++r) rest[r] = a[r] - share * b[r];
  return dot_rows<Rows>(rest, rest) + share * share;
}

template <int Rows, class F>
POPTIMAL_INLINE F pair_change(Change change, const F* a, const F* b, const F* variance) {
  const F aa = dot_rows<Rows>(a, a), ab = dot_rows<Rows>(a, b), bb = dot_rows<Rows>(b, b);
  if (change == Change::kLinear) return aa + bb;
  // A determinant is one marginal times the other's conditional; a trace needs both marginals.
  const F ratio_b = change == Change::kLogDet ? bb : marginal_ratio<Rows>(b, a, ab, aa);
  return scalar_change(change, variance[0], marginal_ratio<Rows>(a, b, ab, bb)) +
         scalar_change(change, variance[1], ratio_b);
}

template <int Rows, class F, class FactorReader>
POPTIMAL_INLINE F block2_change(const SplatTerms<F>& s, const Columns& columns, Change change,
                                FactorReader& factor) {
  Root<F, Rows> root;
  take_root(s, root);
  const SmallFactor<F> row(Structure::kBlock2, change, columns, factor);
  F total = 0.f;
  const int end = for_each_pair(root, s.b.shading.basis, columns, row.variance, row.scales,
                                [&](const F* a, const F* b, const F* pair) POPTIMAL_LAMBDA {
                                  total = total + pair_change<Rows>(change, a, b, pair);
                                });
  for_each_color_diagonal(s, columns, end, [&](int place, F entry) POPTIMAL_LAMBDA {
    total = total + row.alone(change, place, entry);
  });
  return total;
}

// I + Z Z^T as L diag(1 + excess) L^T, built a column of Z at a time by Gentleman's Givens
// rotations. Forming Z Z^T in float32 would drown the identity.
template <class F, int Rows>
struct Innovation {
  F lower[Rows][Rows] = {};
  F excess[Rows] = {};

  // z is zero above row First, and is used up.
  template <int First>
  POPTIMAL_INLINE void add(F* z) {
    F weight = 1.f;
    POPTIMAL_UNROLL
    for (int k = First; k < Rows; ++k) {
      const F before = 1.f + excess[k], weighted = weight * z[k];
      excess[k] = excess[k] + weighted * z[k];
      const F inverse = fast_divide(F(1.f), 1.f + excess[k]);
      const F keep = before * inverse, take = weighted * inverse;
      weight = weight * keep;
      POPTIMAL_UNROLL
      for (int r = 0; r < Rows; ++r) {
        if (r <= k) continue;
        const F old = lower[r][k];
        lower[r][k] = keep * old + take * z[r];
        z[r] = z[r] - z[k] * old;
      }
    }
  }

  // y^T (I + Z Z^T)^-1 y; y is used up.
  POPTIMAL_INLINE F inverse_form(F* y) const {
    F sum = 0.f;
    POPTIMAL_UNROLL
    for (int k = 0; k < Rows; ++k) {
      sum = sum + y[k] * fast_divide(y[k], 1.f + excess[k]);
      POPTIMAL_UNROLL
      for (int r = 0; r < Rows; ++r)
        if (r > k) y[r] = y[r] - y[k] * lower[r][k];
    }
    return sum;
  }
};

// A view adds rank 9 at most, or 10 with depth. With Z = root Q, the rise in log det is
// log det(I + Z Z^T), and Woodbury's identity gives the fall in the trace.
template <int Rows, class F, class FactorReader>
POPTIMAL_INLINE F block_change(const SplatTerms<F>& s, const Columns& columns, Change change,
                               FactorReader& factor) {
  Root<F, Rows> root;
  take_root(s, root);
  const F* basis = s.b.shading.basis;
  Innovation<F, Rows> innovation;
  F total = 0.f;
  int offset =
      for_each_factor_column(root, basis, columns, factor, [&](F* z, bool dense) POPTIMAL_LAMBDA {
        if (change == Change::kLinear)
          total = total + dot_rows<Rows>(z, z);
        else if (dense)
          innovation.template add<0>(z);
        else
          innovation.template add<Rows - 3>(z);
      });
  if (change == Change::kLogDet) {
    POPTIMAL_UNROLL
    for (int k = 0; k < Rows; ++k) total = total + log_one_plus(innovation.excess[k]);
  } else if (is_fall(change)) {
    for (int j = 0; j < columns.size; ++j, offset += columns.size) {
      F y[Rows];
      multiply_root(root, basis, columns, 0, factor(offset, columns.size), y);
      total = total + innovation.inverse_form(y);
    }
  }
  return total;
}

template <Structure S, int Rows>
struct Criterion {
  template <class F, class FactorReader>
  POPTIMAL_INLINE static F change(const SplatTerms<F>& s, const Columns& columns, Change change,
                                  FactorReader& factor) {
    if constexpr (S == Structure::kDiagonal)
      return diagonal_change(s, columns, change, factor);
    else if constexpr (S == Structure::kBlock2)
      return block2_change<Rows>(s, columns, change, factor);
    else
      return block_change<Rows>(s, columns, change, factor);
  }
};

// Calls visit with an object of the Criterion for a structure and a layout.
template <class Visit>
inline auto with_criterion(Structure structure, Sums layout, Visit visit) {
  const bool deep = layout == Sums::kDepth;
  if (structure == Structure::kBlock2)
    return deep ? visit(Criterion<Structure::kBlock2, kRows + 1>{})
                : visit(Criterion<Structure::kBlock2, kRows>{});
  if (structure == Structure::kBlock)
    return deep ? visit(Criterion<Structure::kBlock, kRows + 1>{})
                : visit(Criterion<Structure::kBlock, kRows>{});
  return visit(Criterion<Structure::kDiagonal, kRows>{});
}

}  // namespace poptimal
