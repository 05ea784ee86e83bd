// One splat over one pixel: front to back for the image, back to front for its derivatives.
#pragma once

#include "math/raster/projection.h"

namespace poptimal {

constexpr float kLog2MinAlpha = -7.99435344f;  // log2(1 / 255)

template <class F>
struct Whitened {
  F z1, z2;
};

// Both passes must agree on which pairs blend, so whiten and log2_alpha leave the compiler no
// choice of what to fuse.
template <class F>
POPTIMAL_INLINE Whitened<F> whiten(const Conic<F>& conic, F x, F y) {
  const F dy = y - conic.y;
  return {fused(conic.xx, x - conic.x, conic.xy * dy), conic.yy * dy};
}

template <class F>
POPTIMAL_INLINE F log2_alpha(const Conic<F>& conic, const Whitened<F>& z) {
  return fused(fused(z.z1, z.z1, z.z2 * z.z2), F(-0.5f * kLog2E), conic.log2_opacity);
}

// The same along a patch of pixels near one another, in five operations for each in place of eight.
// It is z at the first of them and its steps, scaled so that log2(alpha) falls by their squares.
template <class F>
struct Patch {
  static constexpr float kScale = 0.84932180f;  // the root of log2(e) / 2
  F z1, z2, xx, xy, yy, log2_opacity;

  POPTIMAL_INLINE static Patch at(const Conic<F>& s, F x, F y) {
    const Whitened<F> z = whiten(s, x, y);
    return {z.z1 * kScale, z.z2 * kScale, s.xx * kScale,
            s.xy * kScale, s.yy * kScale, s.log2_opacity};
  }
  POPTIMAL_INLINE Patch unscaled() const {
    constexpr float k = 1.f / kScale;
    return {z1 * k, z2 * k, xx * k, xy * k, yy * k, log2_opacity};
  }
  POPTIMAL_INLINE Whitened<F> row(F down) const {
    return {fused(xy, down, z1), fused(yy, down, z2)};
  }
  POPTIMAL_INLINE Whitened<F> step(F across, F down) const {
    const Whitened<F> first = row(down);
    return {fused(xx, across, first.z1), first.z2};
  }
  POPTIMAL_INLINE F log2_alpha(F across, F down) const {
    const Whitened<F> z = step(across, down);
    return fused(-z.z1, z.z1, fused(-z.z2, z.z2, log2_opacity));
  }
};

// I holds integers as F holds floats.
template <class F, class I>
struct Pixel {
  F transmittance;
  F unstopped;  // what it would be if the pixel never stopped; 0 outside the image
  I last;       // the last position in the tile's list at which the pixel was still open

  POPTIMAL_INLINE static Pixel start(MaskOf<F> inside) {
    return {1.f, select(inside, F(1.f), F(0.f)), -1};
  }
  POPTIMAL_INLINE MaskOf<F> is_open(const RasterSettings& settings) const {
    return unstopped >= settings.min_transmittance;
  }
};

// Returns v = alpha T, the weight of the splat's color: 0 where it is not blended.
template <class F, class I>
POPTIMAL_INLINE F blend_forward(F power, I position, const RasterSettings& settings,
                                Pixel<F, I>& pixel) {
  const F alpha = minimum(fast_exp2(power), F(settings.max_alpha)), before = pixel.unstopped;
  const MaskOf<F> reached = power >= kLog2MinAlpha;
  pixel.unstopped = select(reached, fused(-alpha, before, before), before);
  const MaskOf<F> open = pixel.is_open(settings);
  pixel.transmittance = select(open, pixel.unstopped, pixel.transmittance);
  pixel.last = select(open, position, pixel.last);
  return select(reached & open, alpha * before, F(0.f));
}

// What a pixel takes from one splat.
template <class F, int Channels>
struct Pair {
  F u[Channels];  // d pixel[c] / d log(alpha)
  F v;            // d pixel[c] / d color[c]
};

// Undoes blend_forward. `behind` is the color that would show if nothing lay in front of it, and
// starts as the background. Building it up from the back keeps its digits however small T is.
template <int Channels, class F, class I>
POPTIMAL_INLINE Pair<F, Channels> blend_backward(F power, I position, const F* color,
                                                 const RasterSettings& settings, Pixel<F, I>& pixel,
                                                 F* behind) {
  const MaskOf<F> blended = (power >= kLog2MinAlpha) & (position <= pixel.last);
  const F uncapped = select(blended, fast_exp2(power), F(0.f));
  const F alpha = minimum(uncapped, F(settings.max_alpha));
  pixel.transmittance = fast_divide(pixel.transmittance, 1.f - alpha);
  Pair<F, Channels> pair;
  pair.v = alpha * pixel.transmittance;
  const F slope = select(uncapped > settings.flat_alpha, F(0.f), uncapped * pixel.transmittance);
  POPTIMAL_UNROLL
  for (int c = 0; c < Channels; ++c) {
    const F contrast = color[c] - behind[c];
    pair.u[c] = slope * contrast;
    behind[c] = fused(alpha, contrast, behind[c]);
  }
  return pair;
}

// A pixel of the image while it is blended.
template <class F>
struct Accumulator {
  F color[3] = {0.f, 0.f, 0.f};
  F depth = 0.f;

  POPTIMAL_INLINE void add(F weight, const float* splat_color, float splat_depth) {
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) color[c] = color[c] + weight * splat_color[c];
    depth = depth + weight * splat_depth;
  }
  POPTIMAL_INLINE void finish(F transmittance, const RasterSettings& settings) {
    add(transmittance, settings.background, 0.f);
  }
};

// What the forks of Inria's rasteriser, and the benchmark, also ask of a pixel.
template <class F, class I>
struct AuxOutputs {
  F median = -1.f;  // the depth at which transmittance falls under a half; negative until it does
  I end = 0;        // the position after the last splat blended
  F pairs = 0.f;    // how many are blended

  POPTIMAL_INLINE void add(F weight, F transmittance, float depth, int position) {
    median = select((transmittance < 0.5f) & (median < 0.f), F(depth), median);
    end = select(weight > 0.f, I(position + 1), end);
    pairs = select(weight > 0.f, pairs + 1.f, pairs);
  }
};

}  // namespace poptimal
