// The whitened moments: all that the pixel loop has to keep of a splat.
//
// With m = (1, z1, z2, z1^2, z1 z2, z2^2), a pair's row of the Jacobian in channel c is
// (u_c m, v e_c) B, and B does not depend on the pixel. So a view's block is B^T S B, where the
// 9 x 9 matrix S holds only sums of a weight times a monomial of z.
#pragma once

#include "math/blend.h"

namespace poptimal {

// The monomials z1^a z2^b in order of degree, then of b. The first six are m.
POPTIMAL_INLINE constexpr int monomial(int a, int b) { return (a + b) * (a + b + 1) / 2 + b; }

// A layout says which weights a pair gives, and to what degree each is summed. Weights of degree 0
// come first, then those of degree 4, then those of degree 2.
template <int Constant, int Quartic, int Quadratic>
struct Layout {
  static constexpr int kWeights = Constant + Quartic + Quadratic;
  static constexpr int kSums = Constant + 15 * Quartic + 6 * Quadratic;
  static constexpr int kStride = divide_up(kSums, 8) * 8;  // floats: whole 32-byte sectors

  POPTIMAL_INLINE static constexpr int degree(int weight) {
    return weight < Constant ? 0 : weight < Constant + Quartic ? 4 : 2;
  }
  POPTIMAL_INLINE static constexpr int first_sum(int weight) {
    const int quartic = weight - Constant, quadratic = quartic - Quartic;
    return quartic < 0     ? weight
           : quadratic < 0 ? Constant + 15 * quartic
                           : Constant + 15 * Quartic + 6 * quadratic;
  }
};

// v^2, |u|^2 to degree 4 and, with Cross, u_c v to degree 2: 34 sums. The first 16 are enough for
// a diagonal in which no parameter moves both colour and alpha.
template <bool Cross>
struct HessianLayout : Layout<1, 1, Cross ? 3 : 0> {
  template <class F>
  POPTIMAL_INLINE static void weigh(const Pair<F>& pair, F* weights) {
    weights[0] = pair.v * pair.v;
    weights[1] = dot3(pair.u, pair.u);
    POPTIMAL_UNROLL
    for (int c = 0; c < (Cross ? 3 : 0); ++c) weights[2 + c] = pair.u[c] * pair.v;
  }
};
using ShortLayout = HessianLayout<false>;
using FullLayout = HessianLayout<true>;

// z2 is the same all along a row of pixels, so a pixel adds only to sums over powers of z1 (15 of
// them in place of 34), and the powers of z2 are applied once to the whole row.
template <class L, class F>
struct RowSums {
  F sum[L::kWeights][5];

  // The first pixel of a row sets the sums, which saves clearing them.
  POPTIMAL_INLINE void add(const Pair<F>& pair, F z1, bool first) {
    F weights[L::kWeights];
    L::weigh(pair, weights);
    const F square = z1 * z1, powers[5] = {1.f, z1, square, square * z1, square * square};
    POPTIMAL_UNROLL
    for (int w = 0; w < L::kWeights; ++w) {
      POPTIMAL_UNROLL
      for (int a = 0; a < 5; ++a) {
        if (a > L::degree(w)) continue;
        const F term = a ? weights[w] * powers[a] : weights[w];
        sum[w][a] = first ? term : sum[w][a] + term;
      }
    }
  }

  // Adds the row to sums[L::kSums], or sets them if it is the first.
  POPTIMAL_INLINE void fold(F z2, bool first, F* sums) const {
    const F square = z2 * z2, powers[5] = {1.f, z2, square, square * z2, square * square};
    POPTIMAL_UNROLL
    for (int w = 0; w < L::kWeights; ++w) {
      POPTIMAL_UNROLL
      for (int a = 0; a < 5; ++a) {
        POPTIMAL_UNROLL
        for (int b = 0; b < 5; ++b) {
          if (a + b > L::degree(w)) continue;
          const F term = b ? sum[w][a] * powers[b] : sum[w][a];
          F& total = sums[L::first_sum(w) + monomial(a, b)];
          total = first ? term : total + term;
        }
      }
    }
  }
};

// The rows of S and B: six for m, then one for each channel.
constexpr int kShapeRows = 6, kRows = 9;

// Whether entry (i, j) of S can be other than zero: the channels do not mix.
POPTIMAL_INLINE constexpr bool has_moment(int i, int j) {
  return i < kShapeRows || j < kShapeRows || i == j;
}

// Where FullLayout keeps such an entry.
POPTIMAL_INLINE constexpr int moment_place(int i, int j) {
  const int low = i < j ? i : j, high = i < j ? j : i;
  if (low >= kShapeRows) return 0;
  if (high >= kShapeRows) return FullLayout::first_sum(2 + high - kShapeRows) + low;
  const int degree_i = (i > 0) + (i > 2), b_i = i - monomial(degree_i, 0);
  const int degree_j = (j > 0) + (j > 2), b_j = j - monomial(degree_j, 0);
  return FullLayout::first_sum(1) + monomial(degree_i + degree_j - b_i - b_j, b_i + b_j);
}

}  // namespace poptimal
