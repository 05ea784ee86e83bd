// What one view does to one Gaussian's covariance Sigma = (H + lambda I)^-1, straight from its
// moments. Every result is a sum of terms that cannot be negative.
//
// The history comes as a row of floats, the "prior". prior(offset, count) gives a pointer to that
// part of the row, good until the next call. Its layouts:
//
//   diagonal  the variances
//   block2    the variances along each pair's eigenvectors, padded to an even count; then the
//             cosine and sine of the first eigenvector, for each pair that holds geometry
//   block     the columns of a lower-triangular Q with Q Q^T = Sigma, each from first_factor_row
//             down; then, for kTraceFall, all of Sigma
#pragma once

#include "math/lift.h"

namespace poptimal {

enum class Change {
  kLogDet,     // rise in log det(H + lambda I): D-optimality
  kTraceFall,  // fall in tr(Sigma): T-optimality
  kLinear,     // tr(H_view Sigma): FisherRF's score, and A-optimality when Sigma = I
};

// An SH column starts at its coefficient's first channel, so that whole triples are read.
POPTIMAL_INLINE int first_factor_row(const Selection& selection, int column) {
  return column < selection.geometry ? column : column - (column - selection.geometry) % 3;
}

POPTIMAL_INLINE int prior_width(Structure structure, Change change, const Selection& selection) {
  const int size = selection.size;
  if (structure == Structure::kDiagonal) return size;
  if (structure == Structure::kBlock2)
    return 2 * divide_up(size, 2) + 2 * divide_up(selection.geometry, 2);
  int width = change == Change::kTraceFall ? size * size : 0;
  for (int j = 0; j < size; ++j) width += size - first_factor_row(selection, j);
  return width;
}
constexpr int kMaxPriorRead = kMaxParameters + kGeometry + 2;

// For one parameter, or one direction, whose information grows by `ratio` times what it was.
template <class F>
POPTIMAL_INLINE F scalar_change(Change change, F variance, F ratio) {
  if (change == Change::kLogDet) return log_one_plus(ratio);
  if (change == Change::kTraceFall) return variance * fast_divide(ratio, 1.f + ratio);
  return ratio;
}

template <class F, class Prior>
POPTIMAL_INLINE F diagonal_change(const Sighting<F>& s, const Selection& selection, Change change,
                                  Prior& prior) {
  const F* variance = prior(0, selection.size);
  F total = 0.f;
  for_each_diagonal(s, selection, [&](int place, F entry) POPTIMAL_LAMBDA {
    total = total + scalar_change(change, variance[place], entry * variance[place]);
  });
  return total;
}

template <class F>
POPTIMAL_INLINE F dot_rows(const F* a, const F* b) {
  F sum = a[0] * b[0];
  POPTIMAL_UNROLL
  for (int r = 1; r < kRows; ++r) sum = sum + a[r] * b[r];
  return sum;
}

// The ratio of a's direction while b's stays unknown: |a|^2 - (a.b)^2 / (1 + |b|^2), in a form
// that does not cancel when the two are parallel.
template <class F>
POPTIMAL_INLINE F marginal_ratio(const F* a, const F* b, F a_dot_b, F b_dot_b) {
  const F share = a_dot_b / (1.f + b_dot_b);
  F rest[kRows];
  POPTIMAL_UNROLL
  for (int r = 0; r < kRows; ++r) rest[r] = a[r] - share * b[r];
  return dot_rows(rest, rest) + share * share;
}

// `first` and `second` are a pair's columns of the root.
template <class F>
POPTIMAL_INLINE F pair_change(Change change, const F* first, const F* second, const F* variance,
                              const F* turn) {
  const F spread_a = square_root(variance[0]), spread_b = square_root(variance[1]);
  F a[kRows], b[kRows];
  POPTIMAL_UNROLL
  for (int r = 0; r < kRows; ++r) {
    a[r] = (turn[0] * first[r] + turn[1] * second[r]) * spread_a;
    b[r] = (turn[0] * second[r] - turn[1] * first[r]) * spread_b;
  }
  const F aa = dot_rows(a, a), ab = dot_rows(a, b), bb = dot_rows(b, b);
  if (change == Change::kLinear) return aa + bb;
  // A determinant is one marginal times the other's conditional; a trace needs both marginals.
  const F ratio_b = change == Change::kLogDet ? bb : marginal_ratio(b, a, ab, aa);
  return scalar_change(change, variance[0], marginal_ratio(a, b, ab, bb)) +
         scalar_change(change, variance[1], ratio_b);
}

template <class F, class Prior>
POPTIMAL_INLINE F block2_change(const Sighting<F>& s, const Selection& selection, Change change,
                                Prior& prior) {
  Root<F> root;
  take_root(s, root);
  const F* variance = prior(0, prior_width(Structure::kBlock2, change, selection));
  const F* turn = variance + 2 * divide_up(selection.size, 2);
  F total = 0.f, waiting[kRows] = {};
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    const int place = selection.place[p];
    if (place < 0) continue;
    if (place % 2) {
      const int pair = place - 1;
      total = total + pair_change(change, waiting, root.column[p], variance + pair, turn + pair);
    }
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r) waiting[r] = root.column[p][r];
  }
  int done = selection.geometry;
  if (done % 2) {  // the last geometry parameter pairs with the first SH one, or stands alone
    F partner[kRows] = {};
    if (done < selection.size) {
      const F* basis = s.b.shading.basis;
      partner[kShapeRows] = root.colour[0] * (selection.first_coefficient ? basis[1] : basis[0]);
    }
    total = total + pair_change(change, waiting, partner, variance + done - 1, turn + done - 1);
    ++done;
  }
  // Neighbouring SH parameters are in different channels, so their pairs are diagonal.
  for_each_colour_diagonal(s, selection, done, [&](int place, F entry) POPTIMAL_LAMBDA {
    total = total + scalar_change(change, variance[place], entry * variance[place]);
  });
  return total;
}

// out = root x, for an x that is zero above place `first`; `tail` holds x from there on.
template <class F>
POPTIMAL_INLINE void multiply_root(const Root<F>& root, const F* basis, const Selection& selection,
                                   int first, const F* tail, F* out) {
  F colour[3] = {0.f, 0.f, 0.f};
  POPTIMAL_UNROLL
  for (int k = 0; k < kMaxCoefficients; ++k) {
    const int at = selection.colour_place(k, 0) - first;
    if (!selection.has_coefficient(k) || at < 0) continue;
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) colour[c] = colour[c] + basis[k] * tail[at + c];
  }
  POPTIMAL_UNROLL
  for (int r = 0; r < kRows; ++r)
    out[r] = r < kShapeRows ? F(0.f) : colour[r - kShapeRows] * root.colour[r - kShapeRows];
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    if (selection.place[p] < first) continue;
    const F x = tail[selection.place[p] - first];
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r) out[r] = out[r] + root.column[p][r] * x;
  }
}

// I + Z Z^T as L diag(1 + excess) L^T, built a column of Z at a time by Gentleman's rotations.
// Forming Z Z^T in float32 would drown the identity.
template <class F>
struct Innovation {
  F lower[kRows][kRows] = {};
  F excess[kRows] = {};

  // z is zero above row First, and is used up.
  template <int First>
  POPTIMAL_INLINE void add(F* z) {
    F weight = 1.f;
    POPTIMAL_UNROLL
    for (int k = First; k < kRows; ++k) {
      const F before = 1.f + excess[k], weighted = weight * z[k];
      excess[k] = excess[k] + weighted * z[k];
      const F inverse = fast_divide(F(1.f), 1.f + excess[k]);
      const F keep = before * inverse, take = weighted * inverse;
      weight = weight * keep;
      POPTIMAL_UNROLL
      for (int r = 0; r < kRows; ++r) {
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
    for (int k = 0; k < kRows; ++k) {
      sum = sum + y[k] * fast_divide(y[k], 1.f + excess[k]);
      POPTIMAL_UNROLL
      for (int r = 0; r < kRows; ++r)
        if (r > k) y[r] = y[r] - y[k] * lower[r][k];
    }
    return sum;
  }
};

// A view adds rank 9 at most. With Z = root Q, the rise in log det is log det(I + Z Z^T), and
// Woodbury's identity gives the fall in the trace.
template <class F, class Prior>
POPTIMAL_INLINE F block_change(const Sighting<F>& s, const Selection& selection, Change change,
                               Prior& prior) {
  Root<F> root;
  take_root(s, root);
  const F* basis = s.b.shading.basis;
  Innovation<F> innovation;
  F total = 0.f, z[kRows];
  int offset = 0;
  for (int j = 0; j < selection.size; ++j) {
    const int first = first_factor_row(selection, j), count = selection.size - first;
    multiply_root(root, basis, selection, first, prior(offset, count), z);
    offset += count;
    if (change == Change::kLinear)
      total = total + dot_rows(z, z);
    else if (j < selection.geometry)
      innovation.template add<0>(z);
    else
      innovation.template add<kShapeRows>(z);
  }
  if (change == Change::kLogDet) {
    POPTIMAL_UNROLL
    for (int k = 0; k < kRows; ++k) total = total + log_one_plus(innovation.excess[k]);
  } else if (change == Change::kTraceFall) {
    for (int j = 0; j < selection.size; ++j, offset += selection.size) {
      multiply_root(root, basis, selection, 0, prior(offset, selection.size), z);
      total = total + innovation.inverse_form(z);
    }
  }
  return total;
}

template <Structure S, class F, class Prior>
POPTIMAL_INLINE F view_change(const Sighting<F>& s, const Selection& selection, Change change,
                              Prior& prior) {
  if constexpr (S == Structure::kDiagonal)
    return diagonal_change(s, selection, change, prior);
  else if constexpr (S == Structure::kBlock2)
    return block2_change(s, selection, change, prior);
  else
    return block_change(s, selection, change, prior);
}

}  // namespace poptimal
