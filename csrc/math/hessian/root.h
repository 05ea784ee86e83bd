// The chain rule for blocks.
//
// Blocks are singular by nature and their entries dwarf the regularization, so a block rounded to
// float32 is often indefinite. They are handled as a root R B, with R^T R = S: its square is
// semidefinite whatever the rounding.
#pragma once

#include "math/hessian/chain_rule.h"

namespace poptimal {

// It has kRows rows, or one more with depth. The last three are the color channels', and the
// column of SH coefficient k in channel c is basis[k] color[c], in that channel's row.
template <class F, int Rows>
struct Root {
  static constexpr int kFirstColor = Rows - 3;
  F column[kGeometry][Rows];
  F color[3];
};

// A direction of S that holds less than this share of its diagonal is rounding, not information.
constexpr float kMinPivot = 1e-6f;

// Takes the row with the largest diagonal out of a symmetric matrix, of which the lower triangle is
// kept. Choosing the largest bounds the error of a dropped row by kMinPivot, not by its root.
template <class F>
POPTIMAL_INLINE void take_pivot_row(F (&rest)[kConicRows][kConicRows], F* row) {
  F pivot = rest[0][0];
  POPTIMAL_UNROLL
  for (int j = 0; j < kConicRows; ++j) row[j] = rest[j][0];
  POPTIMAL_UNROLL
  for (int i = 1; i < kConicRows; ++i) {
    const MaskOf<F> larger = rest[i][i] > pivot;
    pivot = maximum(pivot, rest[i][i]);
    POPTIMAL_UNROLL
    for (int j = 0; j < kConicRows; ++j)
      row[j] = select(larger, j < i ? rest[i][j] : rest[j][i], row[j]);
  }
  const F scale = select(pivot > kMinPivot, 1.f / square_root(pivot), F(0.f));
  POPTIMAL_UNROLL
  for (int i = 0; i < kConicRows; ++i) {
    row[i] = row[i] * scale;
    POPTIMAL_UNROLL
    for (int j = 0; j < kConicRows; ++j)
      if (j <= i) rest[i][j] = rest[i][j] - row[i] * row[j];
  }
}

// Sets row `r` of the root from that row of R, over the conic rows of B.
template <class F, int Rows>
POPTIMAL_INLINE void set_root_row(const Jacobian<F>& b, const F* row, int r, Root<F, Rows>& root) {
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    F sum = row[0] * b.column[p][0];
    POPTIMAL_UNROLL
    for (int j = 1; j < kConicRows; ++j)
      if (moves(p, j)) sum = sum + row[j] * b.column[p][j];
    root.column[p][r] = sum;
  }
}

// The channels are eliminated first, which leaves each SH column with one entry.
template <class F, int Rows>
POPTIMAL_INLINE void take_root(const SplatTerms<F>& s, Root<F, Rows>& root) {
  constexpr int kChannels = Rows - kConicRows;
  const F v = square_root(s.sums[0]), inverse_v = 1.f / v;
  const F depth_v = square_root(s.depth_moment);
  const F inverse_depth_v = select(depth_v > 0.f, 1.f / depth_v, F(0.f));
  F size[kConicRows], inverse_size[kConicRows], cross[kChannels][kConicRows];
  POPTIMAL_UNROLL
  for (int j = 0; j < kConicRows; ++j) {
    size[j] = square_root(maximum(s.sums[moment_place(j, j)], F(1e-30f)));
    inverse_size[j] = 1.f / size[j];
    POPTIMAL_UNROLL
    for (int c = 0; c < kChannels; ++c)
      cross[c][j] = s.sums[moment_place(kConicRows + c, j)] * (c < 3 ? inverse_v : inverse_depth_v);
  }
  POPTIMAL_UNROLL
  for (int c = 0; c < kChannels; ++c) {
    const int r = c < 3 ? Rows - 3 + c : kConicRows;
    set_root_row(s.b, cross[c], r, root);
    POPTIMAL_UNROLL
    for (int p = kMean; p < kScale; ++p) {
      const F slope = c < 3 ? s.b.column[p][kConicRows + c % 3] : F(s.depth_scale * s.b.deeper[p]);
      root.column[p][r] = root.column[p][r] + (c < 3 ? v : depth_v) * slope;
    }
  }
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) root.color[c] = v * s.b.shading.lit[c];

  F rest[kConicRows][kConicRows];
  POPTIMAL_UNROLL
  for (int i = 0; i < kConicRows; ++i) {
    POPTIMAL_UNROLL
    for (int j = 0; j < kConicRows; ++j) {
      if (j > i) continue;
      F entry = s.sums[moment_place(i, j)];
      POPTIMAL_UNROLL
      for (int c = 0; c < kChannels; ++c) entry = entry - cross[c][i] * cross[c][j];
      rest[i][j] = entry * inverse_size[i] * inverse_size[j];
    }
  }
  POPTIMAL_UNROLL
  for (int r = 0; r < kConicRows; ++r) {
    F row[kConicRows];
    take_pivot_row(rest, row);
    POPTIMAL_UNROLL
    for (int j = 0; j < kConicRows; ++j) row[j] = row[j] * size[j];
    set_root_row(s.b, row, r, root);
  }
}

// A root's selected columns as they lie in memory: three rows of `size` for the color channels,
// then the others, of `geometry`.
template <int Rows>
struct FlatRoot {
  int size, geometry;

  static constexpr int kFirstColor = Rows - 3;
  static constexpr int kMaxLength = 3 * kMaxParameters + kFirstColor * kGeometry;
  POPTIMAL_INLINE int length() const { return 3 * size + kFirstColor * geometry; }
  POPTIMAL_INLINE int row(int r) const {
    return r < kFirstColor ? 3 * size + r * geometry : (r - kFirstColor) * size;
  }

  // Entry (i, j) of the block, for j <= i. A product of two floats is exact in float64.
  template <class T>
  POPTIMAL_INLINE double entry(const T* flat, int i, int j) const {
    double sum = 0;
    POPTIMAL_UNROLL
    for (int r = kFirstColor; r < Rows; ++r) sum += double(flat[row(r) + i]) * flat[row(r) + j];
    if (i < geometry) {
      POPTIMAL_UNROLL
      for (int r = 0; r < kFirstColor; ++r) sum += double(flat[row(r) + i]) * flat[row(r) + j];
    }
    return sum;
  }

  template <class F>
  POPTIMAL_INLINE void fill(const SplatTerms<F>& s, const Columns& columns, F* flat) const {
    Root<F, Rows> root;
    take_root(s, root);
    POPTIMAL_UNROLL
    for (int p = 0; p < kGeometry; ++p) {
      if (columns.place[p] < 0) continue;
      POPTIMAL_UNROLL
      for (int r = 0; r < Rows; ++r) flat[row(r) + columns.place[p]] = root.column[p][r];
    }
    for_each_coefficient(
        s.b.shading.basis, columns, [&](int place, int c, F basis) POPTIMAL_LAMBDA {
          POPTIMAL_UNROLL
          for (int r = 0; r < 3; ++r)
            flat[row(kFirstColor + r) + place] = r == c ? basis * root.color[c] : F(0.f);
        });
  }
};

}  // namespace poptimal
