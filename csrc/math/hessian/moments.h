// The whitened moments: all that the pixel loop has to keep of a splat.
//
// With m = (1, z1, z2, z1^2, z1 z2, z2^2), a pair's row of the Jacobian in channel c is
// (u_c m, v e_c) B, and B does not depend on the pixel. So a view's block is B^T S B, where the
// 9 x 9 matrix S holds only sums of a weight times a monomial of z.
#pragma once

#include "math/raster/blend.h"

namespace poptimal {

// The monomials z1^a z2^b in order of degree, then of b. The first six are m.
POPTIMAL_INLINE constexpr int monomial(int a, int b) { return (a + b) * (a + b + 1) / 2 + b; }

// Each pair gives some weights, and each weight is summed times the monomials up to its degree.
template <int... Each>
struct Degrees {
  static constexpr int kWeights = sizeof...(Each);
  static constexpr int kSums = (monomial(Each + 1, 0) + ...);
  static constexpr int kStride = divide_up(kSums, 8) * 8;  // floats: whole 32-byte sectors

  POPTIMAL_INLINE static constexpr int degree(int weight) {
    int index = 0, found = 0;
    ((found += index++ == weight ? Each : 0), ...);
    return found;
  }
  POPTIMAL_INLINE static constexpr int first_sum(int weight) {
    int index = 0, before = 0;
    ((before += index++ < weight ? monomial(Each + 1, 0) : 0), ...);
    return before;
  }
};

// A weight is kept as two factors, as the second is often shared: its powers are then found once.
// One of degree 4 has only the first.
template <class F>
struct Weight {
  F own, shared = 1.f;
};

// z2 is the same all along a row of pixels, so a pixel adds only to sums over powers of z1 (15 of
// them in place of 34), and the powers of z2 are applied once to the whole row.
template <class L, class F>
struct RowSums {
  F sum[L::kWeights][5];

  // The first pixel of a row sets the sums, which saves clearing them.
  POPTIMAL_INLINE void add(const Weight<F>* weights, F z1, bool first) {
    const F square = z1 * z1;
    POPTIMAL_UNROLL
    for (int w = 0; w < L::kWeights; ++w) {
      const auto put = [&](int a, F term) POPTIMAL_LAMBDA {
        if (a <= L::degree(w)) sum[w][a] = first ? term : sum[w][a] + term;
      };
      const F own = weights[w].own, shared = weights[w].shared, high = own * square;
      const bool plain = L::degree(w) > 2;
      put(0, plain ? own : own * shared);
      put(1, own * (plain ? z1 : shared * z1));
      put(2, plain ? high : own * (shared * square));
      put(3, high * z1);
      put(4, high * square);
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
constexpr int kConicRows = 6, kRows = 9;

}  // namespace poptimal
