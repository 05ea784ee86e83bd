// What the pixel loop sums. The pixel kernel is compiled once for each layout here.
//
// A layout has kChannels values for each splat and pixel, which `channels` gives, and turns the
// resulting Pair into weights. Its first sum is always v^2, which says whether a splat was blended.
#pragma once

#include "math/hessian/moments.h"

namespace poptimal {

enum class Sums { kShort, kFull, kDepth, kGaussNewton, kGradient, kSummed, kSquared, kDepthFit };

POPTIMAL_INLINE constexpr bool has_depth_rows(Sums layout) {
  return layout == Sums::kDepth || layout == Sums::kDepthFit;
}
POPTIMAL_INLINE constexpr bool is_fit(Sums layout) {
  return layout == Sums::kGaussNewton || layout == Sums::kDepthFit;
}

// The derivative of a loss by one pixel.
template <class F>
struct Upstream {
  F color[3], depth;
};

// A row of J for each color channel.
struct ColorRows {
  static constexpr int kChannels = 3;
  static constexpr bool kUpstream = false, kComposites = false;

  // `cover` is the upstream of alpha for a splat, and 0 for the background.
  template <class F>
  POPTIMAL_INLINE static void channels(const float* color, float, const Upstream<F>&, F /*cover*/,
                                       const RasterSettings&, F* out) {
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) out[c] = color[c];
  }
};

// 16 sums: enough for a diagonal in which no parameter moves both color and alpha.
struct ShortLayout : Degrees<0, 4>, ColorRows {
  template <class F, int Channels>
  POPTIMAL_INLINE static void weigh(const Pair<F, Channels>& pair, const Upstream<F>&,
                                    Weight<F>* weights) {
    weights[0] = {pair.v, pair.v};
    weights[1] = {dot3(pair.u, pair.u)};
  }
};

// The 34 sums of the exact Hessian. The next two layouts and the last one start with the same 34.
struct FullLayout : Degrees<0, 4, 2, 2, 2>, ColorRows {
  template <class F, int Channels>
  POPTIMAL_INLINE static void weigh(const Pair<F, Channels>& pair, const Upstream<F>& upstream,
                                    Weight<F>* weights) {
    ShortLayout::weigh(pair, upstream, weights);
    POPTIMAL_UNROLL
    for (int c = 0; c < Channels; ++c) weights[2 + c] = {pair.u[c], pair.v};
  }
};

// Depth is a fourth channel, whose color is the camera z times the root of its weight.
struct DepthLayout : Degrees<0, 4, 2, 2, 2, 2>, ColorRows {
  static constexpr int kChannels = 4;

  template <class F>
  POPTIMAL_INLINE static void channels(const float* color, float depth, const Upstream<F>& upstream,
                                       F cover, const RasterSettings& settings, F* out) {
    ColorRows::channels(color, depth, upstream, cover, settings, out);
    out[3] = depth * settings.depth_scale;
  }
  template <class F>
  POPTIMAL_INLINE static void weigh(const Pair<F, 4>& pair, const Upstream<F>& upstream,
                                    Weight<F>* weights) {
    FullLayout::weigh(pair, upstream, weights);
    weights[1].own = weights[1].own + pair.u[3] * pair.u[3];
  }
};

// The fused backward: the Hessian's sums, then J^T r. The first pass composites, to find the
// residual r.
struct GaussNewtonLayout : Degrees<0, 4, 2, 2, 2, 2, 0, 0, 0>, ColorRows {
  static constexpr bool kUpstream = true, kComposites = true;

  template <class F>
  POPTIMAL_INLINE static void weigh(const Pair<F, 3>& pair, const Upstream<F>& residual,
                                    Weight<F>* weights) {
    FullLayout::weigh(pair, residual, weights);
    weights[5] = {dot3(pair.u, residual.color)};
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) weights[6 + c] = {residual.color[c], pair.v};
  }
};

// The same against a depth image too. A pixel whose target depth is NaN has no depth row, so the
// last sum is v^2 over the others.
struct DepthFitLayout : Degrees<0, 4, 2, 2, 2, 2, 2, 0, 0, 0, 0, 0> {
  static constexpr int kChannels = 4;
  static constexpr bool kUpstream = true, kComposites = true;

  template <class F>
  POPTIMAL_INLINE static F where_read(const Upstream<F>& residual, F x) {
    return select(residual.depth == residual.depth, x, F(0.f));
  }
  template <class F>
  POPTIMAL_INLINE static void channels(const float* color, float depth, const Upstream<F>& residual,
                                       F cover, const RasterSettings& settings, F* out) {
    DepthLayout::channels(color, depth, residual, cover, settings, out);
    out[3] = where_read(residual, out[3]);
  }
  template <class F>
  POPTIMAL_INLINE static void weigh(const Pair<F, 4>& pair, const Upstream<F>& residual,
                                    Weight<F>* weights) {
    DepthLayout::weigh(pair, residual, weights);
    const F deeper = where_read(residual, residual.depth);
    weights[6] = {dot3(pair.u, residual.color) + pair.u[3] * deeper};
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) weights[7 + c] = {residual.color[c], pair.v};
    weights[10] = {deeper, pair.v};
    weights[11] = {where_read(residual, pair.v), pair.v};
  }
};

// One row of J for each pixel: its outputs are summed with their upstream as weights. Blending is
// linear, so they can be summed first, which leaves one channel.
struct LossRow {
  static constexpr int kChannels = 1;
  static constexpr bool kUpstream = true, kComposites = false;

  template <class F>
  POPTIMAL_INLINE static void channels(const float* color, float depth, const Upstream<F>& upstream,
                                       F cover, const RasterSettings&, F* out) {
    out[0] = cover + upstream.depth * depth;
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) out[0] = out[0] + upstream.color[c] * color[c];
  }
};

// The ordinary backward: the sum of that row.
struct GradientLayout : Degrees<0, 2, 0, 0, 0, 0>, LossRow {
  template <class F>
  POPTIMAL_INLINE static void weigh(const Pair<F, 1>& pair, const Upstream<F>& upstream,
                                    Weight<F>* weights) {
    weights[0] = {pair.v, pair.v};
    weights[1] = {pair.u[0]};
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) weights[2 + c] = {upstream.color[c], pair.v};
    weights[5] = {upstream.depth, pair.v};
  }
};

// FisherRF's rule for an upstream of 1 on every color channel, as its selector has: 22 sums.
struct SummedLayout : Degrees<0, 4, 2> {
  static constexpr int kChannels = 1;
  static constexpr bool kUpstream = false, kComposites = false;

  template <class F>
  POPTIMAL_INLINE static void channels(const float* color, float, const Upstream<F>&, F,
                                       const RasterSettings&, F* out) {
    out[0] = color[0] + color[1] + color[2];
  }
  template <class F>
  POPTIMAL_INLINE static void weigh(const Pair<F, 1>& pair, const Upstream<F>&,
                                    Weight<F>* weights) {
    weights[0] = {pair.v, pair.v};
    weights[1] = {pair.u[0] * pair.u[0]};
    weights[2] = {pair.u[0], pair.v};
  }
};

// FisherRF's rule for any upstream: the square of that row. Here the channels mix, and the last six
// sums are their block of S: (0, 0), (1, 1), (2, 2), (0, 1), (1, 2) and (2, 0).
struct SquaredLayout : Degrees<0, 4, 2, 2, 2, 0, 0, 0, 0, 0, 0>, LossRow {
  template <class F>
  POPTIMAL_INLINE static void weigh(const Pair<F, 1>& pair, const Upstream<F>& upstream,
                                    Weight<F>* weights) {
    weights[0] = {pair.v, pair.v};
    weights[1] = {pair.u[0] * pair.u[0]};
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) {
      const F v = upstream.color[c] * pair.v;
      weights[2 + c] = {pair.u[0], v};
      weights[5 + c] = {v, v};
      weights[8 + c] = {v * (upstream.color[(c + 1) % 3] * pair.v)};
    }
  }
};

// Calls visit with an object of the layout's type.
template <class Visit>
inline auto with_layout(Sums layout, Visit visit) {
  switch (layout) {
    case Sums::kShort:
      return visit(ShortLayout{});
    case Sums::kFull:
      return visit(FullLayout{});
    case Sums::kDepth:
      return visit(DepthLayout{});
    case Sums::kGaussNewton:
      return visit(GaussNewtonLayout{});
    case Sums::kDepthFit:
      return visit(DepthFitLayout{});
    case Sums::kGradient:
      return visit(GradientLayout{});
    case Sums::kSummed:
      return visit(SummedLayout{});
    default:
      return visit(SquaredLayout{});
  }
}

// Where FullLayout keeps entry (i, j) of S, for a conic row j. A fourth channel follows the third.
POPTIMAL_INLINE constexpr int moment_place(int i, int j) {
  if (i >= kConicRows) return FullLayout::first_sum(2) + kConicRows * (i - kConicRows) + j;
  const int degree_i = (i > 0) + (i > 2), b_i = i - monomial(degree_i, 0);
  const int degree_j = (j > 0) + (j > 2), b_j = j - monomial(degree_j, 0);
  return FullLayout::first_sum(1) + monomial(degree_i + degree_j - b_i - b_j, b_i + b_j);
}

// What one pixel carries through the second pass.
template <class L, class F>
struct BackwardPixel {
  Upstream<F> upstream;
  F cover;  // the upstream of alpha
  F behind[L::kChannels];

  // Expects the upstream to be set. A pixel's weight scales its rows by its root, and so does T.
  template <class I>
  POPTIMAL_INLINE void start(F root_weight, const RasterSettings& settings, Pixel<F, I>& pixel) {
    pixel.transmittance = pixel.transmittance * root_weight;
    L::channels(settings.background, 0.f, upstream, F(0.f), settings, behind);
  }

  // Turns an upstream that holds the target into the weighted residual. Returns half its square.
  POPTIMAL_INLINE F compare(const Accumulator<F>& image, F root_weight,
                            const RasterSettings& settings) {
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c)
      upstream.color[c] = (image.color[c] - upstream.color[c]) * root_weight;
    F square = dot3(upstream.color, upstream.color);
    if constexpr (L::kChannels == 4) {
      upstream.depth = (image.depth - upstream.depth) * (root_weight * settings.depth_scale);
      square = square + L::where_read(upstream, upstream.depth * upstream.depth);
    }
    return 0.5f * square;
  }

  template <class I>
  POPTIMAL_INLINE Pair<F, L::kChannels> unblend(F power, I position, const float* color,
                                                float depth, const RasterSettings& settings,
                                                Pixel<F, I>& pixel) {
    F values[L::kChannels];
    L::channels(color, depth, upstream, cover, settings, values);
    return blend_backward<L::kChannels>(power, position, values, settings, pixel, behind);
  }
};

}  // namespace poptimal
