// The chain rule: from a splat's moments S and its Jacobian B to entries of B^T S B.
#pragma once

#include "math/hessian/columns.h"
#include "math/hessian/jacobian.h"

namespace poptimal {

// What is kept of each Gaussian: a part of its Hessian, or its gradient.
enum class Structure { kDiagonal, kBlock2, kBlock, kGradient };

// block2 has the diagonal and then the entry that joins each pair; block has the lower triangle,
// row by row.
POPTIMAL_INLINE constexpr int stored_width(Structure structure, int size) {
  return structure == Structure::kBlock2  ? size + size / 2
         : structure == Structure::kBlock ? size * (size + 1) / 2
                                          : size;
}

// A splat's Jacobian and moments in one view.
template <class F>
struct SplatTerms {
  static constexpr int kSums = DepthLayout::kSums, kExtra = FullLayout::kSums;

  Jacobian<F> b;
  // FullLayout's sums, then six that are the depth channel's if depth_scale is not 0, or the color
  // block if `mixed`. For a gradient they are just its ten: six for the conic, color, and depth.
  F sums[kSums];
  F depth_moment;  // v^2, summed over the pixels that have a depth row
  float depth_scale;
  bool mixed;

  // Expects in `sums` as many as the layout has, up to kSums, and zeros after them.
  POPTIMAL_INLINE void interpret(Sums layout, const RasterSettings& settings) {
    depth_scale = has_depth_rows(layout) ? settings.depth_scale : 0.f;
    depth_moment = sums[0];  // kDepthFit has its own, at kDepthMoment
    mixed = layout == Sums::kSummed || layout == Sums::kSquared;
    if (layout != Sums::kSummed) return;
    POPTIMAL_UNROLL
    for (int i = SummedLayout::kSums; i < kSums; ++i)
      sums[i] = i < kExtra ? sums[i - kConicRows] : sums[0];
  }
  POPTIMAL_INLINE void interpret_gradient(Sums layout, const RasterSettings& settings) {
    if (layout == Sums::kDepthFit) sums[kRows] = sums[kRows] * settings.depth_scale;
  }
  POPTIMAL_INLINE F color_moment(int c) const { return mixed ? sums[kExtra + c] : sums[0]; }
};

constexpr int kGradientSums = 10, kDepthMoment = DepthFitLayout::kSums - 1;
POPTIMAL_INLINE constexpr int first_gradient_sum(Sums layout) {
  return layout == Sums::kGradient   ? 1
         : layout == Sums::kDepthFit ? DepthLayout::kSums
                                     : FullLayout::kSums;
}

// Calls visit(place, channel, basis) for the selected SH parameters.
template <class F, class Visit>
POPTIMAL_INLINE void for_each_coefficient(const F* basis, const Columns& columns, Visit visit) {
  POPTIMAL_UNROLL
  for (int k = 0; k < kMaxCoefficients; ++k) {
    if (!columns.has_coefficient(k)) continue;
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) visit(columns.color_place(k, c), c, basis[k]);
  }
}

// Calls visit(place, entry) for the selected SH parameters from place `first` on.
template <class F, class Visit>
POPTIMAL_INLINE void for_each_color_diagonal(const SplatTerms<F>& s, const Columns& columns,
                                             int first, Visit visit) {
  const F* lit = s.b.shading.lit;
  const F moments[3] = {s.color_moment(0) * lit[0], s.color_moment(1) * lit[1],
                        s.color_moment(2) * lit[2]};
  for_each_coefficient(s.b.shading.basis, columns, [&](int place, int c, F basis) POPTIMAL_LAMBDA {
    if (c > 0 || place >= first) visit(place, basis * basis * moments[c]);
  });
}

// The dot product of a geometry parameter's conic rows with a row of S, up to its entry `end`.
template <class F>
POPTIMAL_INLINE F conic_product(const SplatTerms<F>& s, int parameter, int row, int end) {
  F sum = s.sums[moment_place(row, 0)] * s.b.column[parameter][0];
  POPTIMAL_UNROLL
  for (int j = 1; j < kConicRows; ++j)
    if (j < end && moves(parameter, j))
      sum = sum + s.sums[moment_place(row, j)] * s.b.column[parameter][j];
  return sum;
}

// What the channels add to half of a mean's diagonal entry.
template <class F>
POPTIMAL_INLINE F channel_terms(const SplatTerms<F>& s, int parameter) {
  const F* slope = s.b.column[parameter] + kConicRows;
  F half = 0.f;
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) {
    F row = conic_product(s, parameter, kConicRows + c, kConicRows) +
            0.5f * s.color_moment(c) * slope[c];
    if (s.mixed) row = row + s.sums[s.kExtra + 3 + c] * slope[(c + 1) % 3];
    half = half + row * slope[c];
  }
  if (s.depth_scale == 0.f) return half;
  const float deeper = s.depth_scale * s.b.deeper[parameter];
  return half +
         deeper * (conic_product(s, parameter, kRows, kConicRows) + 0.5f * deeper * s.depth_moment);
}

// Calls visit(place, entry) for every selected parameter.
template <class F, class Visit>
POPTIMAL_INLINE void for_each_diagonal(const SplatTerms<F>& s, const Columns& columns,
                                       Visit visit) {
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    if (columns.place[p] < 0) continue;
    const F* column = s.b.column[p];
    F half = 0.5f * s.sums[moment_place(0, 0)] * column[0] * column[0];
    POPTIMAL_UNROLL
    for (int i = 1; i < kConicRows; ++i)
      if (moves(p, i))
        half = half + column[i] * (conic_product(s, p, i, i) +
                                   0.5f * s.sums[moment_place(i, i)] * column[i]);
    if (p < kScale) half = half + channel_terms(s, p);
    visit(columns.place[p], maximum(half + half, F(0.f)));
  }
  for_each_color_diagonal(s, columns, 0, visit);
}

// Likewise for the gradient, B^T times its sums.
template <class F, class Visit>
POPTIMAL_INLINE void for_each_gradient(const SplatTerms<F>& s, const Columns& columns,
                                       Visit visit) {
  POPTIMAL_UNROLL
  for (int p = 0; p < kGeometry; ++p) {
    if (columns.place[p] < 0) continue;
    F sum = p < kScale ? s.sums[kRows] * s.b.deeper[p % 3] : F(0.f);
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r)
      if (moves(p, r)) sum = sum + s.sums[r] * s.b.column[p][r];
    visit(columns.place[p], sum);
  }
  for_each_coefficient(s.b.shading.basis, columns, [&](int place, int c, F basis) POPTIMAL_LAMBDA {
    visit(place, basis * (s.sums[kConicRows + c] * s.b.shading.lit[c]));
  });
}

// The diagonal or the gradient, and the same for the splat's center on the screen, in pixels.
template <bool Gradient, class F, class Visit>
POPTIMAL_INLINE void to_parameters(const SplatTerms<F>& s, const Columns& columns, F* center,
                                   Visit visit) {
  const Conic<F>& a = s.b.conic;
  if constexpr (Gradient) {
    center[0] = a.xx * s.sums[1];
    center[1] = a.xy * s.sums[1] + a.yy * s.sums[2];
    for_each_gradient(s, columns, visit);
  } else {
    const F z11 = s.sums[moment_place(1, 1)], z12 = s.sums[moment_place(1, 2)],
            z22 = s.sums[moment_place(2, 2)];
    center[0] = a.xx * a.xx * z11;
    center[1] = maximum(a.xy * (a.xy * z11 + 2.f * a.yy * z12) + a.yy * a.yy * z22, F(0.f));
    for_each_diagonal(s, columns, visit);
  }
}

}  // namespace poptimal
