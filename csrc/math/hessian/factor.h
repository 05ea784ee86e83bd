// The history, as a factor Q of each Gaussian's covariance: Q Q^T = Sigma = (H + lambda I)^-1.
//
// Each Gaussian has a row of floats. A FactorReader, called as factor(offset, count), gives a
// pointer to that part of the row, good until the next call. Its layouts:
//
//   diagonal  the variances
//   block2    the variances along each pair's eigenvectors, padded to an even count; then the
//             cosine and sine of the first eigenvector, for each pair that holds geometry
//   block     the columns of a lower-triangular Q with Q Q^T = Sigma, each from first_factor_row
//             down; then, for kTraceFall, all of Sigma
//
// With a scale for each parameter, S H S is factorized in place of H. The first two layouts are
// then followed by the diagonal of S. A block has S multiplied into its rows, and is read as
// kTraceFall's.
#pragma once

#include "math/hessian/root.h"

namespace poptimal {

enum class Change {
  kLogDet,      // rise in log det(H + lambda I): D-optimality
  kTraceFall,   // fall in tr(Sigma): T-optimality
  kLinear,      // tr(H_view Sigma): FisherRF's score, and A-optimality when Sigma = I
  kScaledFall,  // kTraceFall in rescaled parameters: I-optimality
};

POPTIMAL_INLINE bool is_fall(Change change) {
  return change == Change::kTraceFall || change == Change::kScaledFall;
}

// An SH column starts at its coefficient's first channel, so that whole triples are read.
POPTIMAL_INLINE int first_factor_row(const Columns& columns, int column) {
  return column < columns.geometry ? column : column - (column - columns.geometry) % 3;
}

POPTIMAL_INLINE int factor_width(Structure structure, Change change, const Columns& columns) {
  const int size = columns.size;
  const int scales = change == Change::kScaledFall ? size : 0;
  if (structure == Structure::kDiagonal) return size + scales;
  if (structure == Structure::kBlock2)
    return scales + 2 * divide_up(size, 2) + 2 * divide_up(columns.geometry, 2);
  int width = is_fall(change) ? size * size : 0;
  for (int j = 0; j < size; ++j) width += size - first_factor_row(columns, j);
  return width;
}
constexpr int kMaxFactorRead = 2 * kMaxParameters + kGeometry + 2;

template <int Rows, class F>
POPTIMAL_INLINE F dot_rows(const F* a, const F* b) {
  F sum = a[0] * b[0];
  POPTIMAL_UNROLL
  for (int r = 1; r < Rows; ++r) sum = sum + a[r] * b[r];
  return sum;
}

// For block2. Calls visit(a, b, variances) with the two columns of root Q for each pair that holds
// geometry, and returns the place where those pairs end. Neighbouring SH parameters are in
// different channels, so the pairs from there on are diagonal. `scales` may be null.
template <class F, int Rows, class Visit>
POPTIMAL_INLINE int for_each_pair(const Root<F, Rows>& root, const F* basis, const Columns& columns,
                                  const F* factor, const F* scales, Visit visit) {
  const F* rotations = factor + 2 * divide_up(columns.size, 2);
  F first[Rows] = {};
  const auto finish = [&](int pair, const F* second) POPTIMAL_LAMBDA {
    const F *rotation = rotations + pair, deviation_a = square_root(factor[pair]),
            deviation_b = square_root(factor[pair + 1]);
    F a[Rows], b[Rows], one = 1.f, other = 1.f;
    if (scales) one = scales[pair];
    if (scales && pair + 1 < columns.size) other = scales[pair + 1];
    const F aa = rotation[0] * one * deviation_a, ab = rotation[1] * other * deviation_a;
    const F ba = rotation[1] * one * deviation_b, bb = rotation[0] * other * deviation_b;
    POPTIMAL_UNROLL
    for (int r = 0; r < Rows; ++r) {
      a[r] = aa * first[r] + ab * second[r];
      b[r] = bb * second[r] - ba * first[r];
    }
    visit(a, b, factor + pair);
  };
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    const int place = columns.place[p];
    if (place < 0) continue;
    if (place % 2) finish(place - 1, root.column[p]);
    POPTIMAL_UNROLL
    for (int r = 0; r < Rows; ++r) first[r] = root.column[p][r];
  }
  const int end = columns.geometry;
  if (end % 2 == 0) return end;
  F partner[Rows] = {};  // of the last geometry parameter: the first SH one, if there is any
  if (end < columns.size)
    partner[Rows - 3] = root.color[0] * (columns.first_coefficient ? basis[1] : basis[0]);
  finish(end - 1, partner);
  return end + 1;
}

// out = root x, for an x that is zero above place `first`; `tail` holds x from there on.
template <class F, int Rows>
POPTIMAL_INLINE void multiply_root(const Root<F, Rows>& root, const F* basis,
                                   const Columns& columns, int first, const F* tail, F* out) {
  F color[3] = {0.f, 0.f, 0.f};
  POPTIMAL_UNROLL
  for (int k = 0; k < kMaxCoefficients; ++k) {
    const int at = columns.color_place(k, 0) - first;
    if (!columns.has_coefficient(k) || at < 0) continue;
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) color[c] = color[c] + basis[k] * tail[at + c];
  }
  POPTIMAL_UNROLL
  for (int r = 0; r < Rows; ++r)
    out[r] = r < Rows - 3 ? F(0.f) : color[r - (Rows - 3)] * root.color[r - (Rows - 3)];
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    if (columns.place[p] < first) continue;
    const F x = tail[columns.place[p] - first];
    POPTIMAL_UNROLL
    for (int r = 0; r < Rows; ++r) out[r] = out[r] + root.column[p][r] * x;
  }
}

// For block. Calls visit(z, dense) with each column of root Q, which is zero above the color rows
// unless `dense`. Returns where Q ends in the factor.
template <class F, int Rows, class FactorReader, class Visit>
POPTIMAL_INLINE int for_each_factor_column(const Root<F, Rows>& root, const F* basis,
                                           const Columns& columns, FactorReader& factor,
                                           Visit visit) {
  int offset = 0;
  for (int j = 0; j < columns.size; ++j) {
    const int first = first_factor_row(columns, j), count = columns.size - first;
    F z[Rows];
    multiply_root(root, basis, columns, first, factor(offset, count), z);
    visit(z, j < columns.geometry);
    offset += count;
  }
  return offset;
}

}  // namespace poptimal
