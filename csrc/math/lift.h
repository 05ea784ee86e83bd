// The lift: from a splat's moments S and its Jacobian B to entries of B^T S B.
#pragma once

#include "math/jacobian.h"

namespace poptimal {

enum class Structure { kDiagonal, kBlock2, kBlock };

// Values that a Hessian keeps for each Gaussian. block2 has the diagonal and then the entry that
// joins each pair; block has the lower triangle, row by row.
POPTIMAL_INLINE constexpr int hessian_width(Structure structure, int size) {
  return structure == Structure::kDiagonal ? size
         : structure == Structure::kBlock2 ? size + size / 2
                                           : size * (size + 1) / 2;
}

// One Gaussian in one view.
template <class F>
struct Sighting {
  Jacobian<F> b;
  F sums[FullLayout::kSums];  // the cross sums are zero if the layout has none
};

// Calls visit(place, entry) for the selected SH parameters from place `first` on.
template <class F, class Visit>
POPTIMAL_INLINE void for_each_colour_diagonal(const Sighting<F>& s, const Selection& selection,
                                              int first, Visit visit) {
  const Shading<F>& shading = s.b.shading;
  POPTIMAL_UNROLL
  for (int k = 0; k < kMaxCoefficients; ++k) {
    if (!selection.has_coefficient(k)) continue;
    const F entry = s.sums[0] * shading.basis[k] * shading.basis[k];
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) {
      const int place = selection.colour_place(k, c);
      if (c > 0 || place >= first) visit(place, entry * shading.lit[c]);
    }
  }
}

// Calls visit(place, entry) for every selected parameter.
template <class F, class Visit>
POPTIMAL_INLINE void for_each_diagonal(const Sighting<F>& s, const Selection& selection,
                                       Visit visit) {
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    if (selection.place[p] < 0) continue;
    const F* column = s.b.column[p];
    F half = 0.f;
    POPTIMAL_UNROLL
    for (int i = 0; i < kRows; ++i) {
      if (!moves(p, i)) continue;
      F row = 0.5f * s.sums[moment_place(i, i)] * column[i];
      POPTIMAL_UNROLL
      for (int j = 0; j < kRows; ++j) {
        if (j < i && moves(p, j) && has_moment(i, j))
          row = row + s.sums[moment_place(i, j)] * column[j];
      }
      half = half + row * column[i];
    }
    visit(selection.place[p], maximum(half + half, F(0.f)));
  }
  for_each_colour_diagonal(s, selection, 0, visit);
}

// Blocks are singular by nature and their entries dwarf the regularization, so a block rounded to
// float32 is often indefinite. They are handled as a root R B, with R^T R = S: its square is
// semidefinite whatever the rounding.
//
// The column of SH coefficient k in channel c is basis[k] colour[c], in that channel's row.
template <class F>
struct Root {
  F column[kGeometry][kRows];
  F colour[3];
};

// A direction of S that holds less than this share of its diagonal is rounding, not information.
constexpr float kMinPivot = 1e-6f;

// Takes the row with the largest diagonal out of a symmetric matrix, of which the lower triangle is
// kept. Choosing the largest bounds the error of a dropped row by kMinPivot, not by its root.
template <class F>
POPTIMAL_INLINE void take_pivot_row(F (&rest)[kShapeRows][kShapeRows], F* row) {
  F pivot = rest[0][0];
  POPTIMAL_UNROLL
  for (int j = 0; j < kShapeRows; ++j) row[j] = rest[j][0];
  POPTIMAL_UNROLL
  for (int i = 1; i < kShapeRows; ++i) {
    const MaskOf<F> larger = rest[i][i] > pivot;
    pivot = maximum(pivot, rest[i][i]);
    POPTIMAL_UNROLL
    for (int j = 0; j < kShapeRows; ++j)
      row[j] = select(larger, j < i ? rest[i][j] : rest[j][i], row[j]);
  }
  const F scale = select(pivot > kMinPivot, 1.f / square_root(pivot), F(0.f));
  POPTIMAL_UNROLL
  for (int i = 0; i < kShapeRows; ++i) {
    row[i] = row[i] * scale;
    POPTIMAL_UNROLL
    for (int j = 0; j < kShapeRows; ++j)
      if (j <= i) rest[i][j] = rest[i][j] - row[i] * row[j];
  }
}

// Sets row `r` of the root from that row of R, over the shape rows of B.
template <class F>
POPTIMAL_INLINE void set_root_row(const Jacobian<F>& b, const F* row, int r, Root<F>& root) {
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    F sum = row[0] * b.column[p][0];
    POPTIMAL_UNROLL
    for (int j = 1; j < kShapeRows; ++j)
      if (moves(p, j)) sum = sum + row[j] * b.column[p][j];
    root.column[p][r] = sum;
  }
}

// The channels are eliminated first, which leaves each SH column with one entry.
template <class F>
POPTIMAL_INLINE void take_root(const Sighting<F>& s, Root<F>& root) {
  const F v = square_root(s.sums[0]), inverse_v = 1.f / v;
  F size[kShapeRows], inverse_size[kShapeRows], cross[3][kShapeRows];
  POPTIMAL_UNROLL
  for (int j = 0; j < kShapeRows; ++j) {
    size[j] = square_root(maximum(s.sums[moment_place(j, j)], F(1e-30f)));
    inverse_size[j] = 1.f / size[j];
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) cross[c][j] = s.sums[moment_place(kShapeRows + c, j)] * inverse_v;
  }
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) {
    const int r = kShapeRows + c;
    set_root_row(s.b, cross[c], r, root);
    POPTIMAL_UNROLL
    for (int p = kMean; p < kScale; ++p)
      root.column[p][r] = root.column[p][r] + v * s.b.column[p][r];
    root.colour[c] = v * s.b.shading.lit[c];
  }

  F rest[kShapeRows][kShapeRows];
  POPTIMAL_UNROLL
  for (int i = 0; i < kShapeRows; ++i) {
    POPTIMAL_UNROLL
    for (int j = 0; j < kShapeRows; ++j) {
      if (j > i) continue;
      F entry = s.sums[moment_place(i, j)];
      POPTIMAL_UNROLL
      for (int c = 0; c < 3; ++c) entry = entry - cross[c][i] * cross[c][j];
      rest[i][j] = entry * inverse_size[i] * inverse_size[j];
    }
  }
  POPTIMAL_UNROLL
  for (int r = 0; r < kShapeRows; ++r) {
    F row[kShapeRows];
    take_pivot_row(rest, row);
    POPTIMAL_UNROLL
    for (int j = 0; j < kShapeRows; ++j) row[j] = row[j] * size[j];
    set_root_row(s.b, row, r, root);
  }
}

// A root's selected columns as they lie in memory: three rows of `size` for the channels, then six
// of `geometry` for the shape.
struct FlatRoot {
  int size, geometry;

  static constexpr int kMaxLength = 3 * kMaxParameters + kShapeRows * kGeometry;
  POPTIMAL_INLINE int length() const { return 3 * size + kShapeRows * geometry; }
  POPTIMAL_INLINE int row(int r) const {
    return r < kShapeRows ? 3 * size + r * geometry : (r - kShapeRows) * size;
  }

  // Entry (i, j) of the block, for j <= i. A product of two floats is exact in float64.
  template <class T>
  POPTIMAL_INLINE double entry(const T* flat, int i, int j) const {
    double sum = 0;
    POPTIMAL_UNROLL
    for (int r = kShapeRows; r < kRows; ++r) sum += double(flat[row(r) + i]) * flat[row(r) + j];
    if (i < geometry) {
      POPTIMAL_UNROLL
      for (int r = 0; r < kShapeRows; ++r) sum += double(flat[row(r) + i]) * flat[row(r) + j];
    }
    return sum;
  }
};

template <class F>
POPTIMAL_INLINE void flatten_root(const Sighting<F>& s, const Selection& selection, F* flat) {
  Root<F> root;
  take_root(s, root);
  const FlatRoot at{selection.size, selection.geometry};
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    if (selection.place[p] < 0) continue;
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r) flat[at.row(r) + selection.place[p]] = root.column[p][r];
  }
  POPTIMAL_UNROLL
  for (int k = 0; k < kMaxCoefficients; ++k) {
    if (!selection.has_coefficient(k)) continue;
    POPTIMAL_UNROLL
    for (int i = 0; i < 9; ++i) {
      const int c = i / 3, r = i % 3;
      flat[at.row(kShapeRows + r) + selection.colour_place(k, c)] =
          r == c ? s.b.shading.basis[k] * root.colour[c] : F(0.f);
    }
  }
}

}  // namespace poptimal
