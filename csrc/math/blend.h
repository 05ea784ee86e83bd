// One splat over one pixel: front to back for the image, back to front for its derivatives.
#pragma once

#include "math/projection.h"

namespace poptimal {

constexpr float kLog2MinAlpha = -7.99435344f;  // log2(1 / 255)
constexpr int kNeverStopped = INT32_MAX;

template <class F>
struct Whitened {
  F z1, z2;
};

// Both passes must agree on which pairs blend, so whiten and log2_alpha leave the compiler no
// choice of what to fuse.
template <class F>
POPTIMAL_INLINE Whitened<F> whiten(const Shape<F>& shape, F x, F y) {
  const F dy = y - shape.y;
  return {fused(shape.xx, x - shape.x, shape.xy * dy), shape.yy * dy};
}

template <class F>
POPTIMAL_INLINE F log2_alpha(const Shape<F>& shape, const Whitened<F>& z) {
  return fused(fused(z.z1, z.z1, z.z2 * z.z2), F(-0.5f * kLog2E), shape.log2_opacity);
}

// I holds integers as F holds floats.
template <class F, class I>
struct Pixel {
  F transmittance;
  // The first position in the tile's list that is not blended: kNeverStopped while the pixel is
  // open, and 0 outside the image.
  I stop;
};

// Returns v = alpha T, the weight of the splat's colour: 0 where it is not blended.
template <class F, class I>
POPTIMAL_INLINE F blend_forward(F power, I position, const Settings& settings, Pixel<F, I>& pixel) {
  const F alpha = minimum(fast_exp2(power), F(settings.max_alpha));
  const F before = pixel.transmittance, after = before * (1.f - alpha);
  const MaskOf<F> reached = (power >= kLog2MinAlpha) & (position < pixel.stop);
  const MaskOf<F> full = after < settings.min_transmittance, blended = reached & !full;
  pixel.stop = select(reached & full, position, pixel.stop);
  pixel.transmittance = select(blended, after, before);
  return select(blended, alpha * before, F(0.f));
}

// What a pixel takes from one splat.
template <class F, int Channels>
struct Pair {
  F u[Channels];  // d pixel[c] / d log(alpha)
  F v;            // d pixel[c] / d colour[c]
};

// Undoes blend_forward. `behind` is the colour that would show if nothing lay in front of it, and
// starts as the background. Building it up from the back keeps its digits however small T is.
template <int Channels, class F, class I>
POPTIMAL_INLINE Pair<F, Channels> blend_backward(F power, I position, const F* colour,
                                                 const Settings& settings, Pixel<F, I>& pixel,
                                                 F* behind) {
  const MaskOf<F> blended = (power >= kLog2MinAlpha) & (position < pixel.stop);
  const F uncapped = select(blended, fast_exp2(power), F(0.f));
  const F alpha = minimum(uncapped, F(settings.max_alpha));
  pixel.transmittance = fast_divide(pixel.transmittance, 1.f - alpha);
  Pair<F, Channels> pair;
  pair.v = alpha * pixel.transmittance;
  const F slope = select(uncapped > settings.flat_alpha, F(0.f), uncapped * pixel.transmittance);
  POPTIMAL_UNROLL
  for (int c = 0; c < Channels; ++c) {
    const F contrast = colour[c] - behind[c];
    pair.u[c] = slope * contrast;
    behind[c] = fused(alpha, contrast, behind[c]);
  }
  return pair;
}

// A pixel of the image while it is blended.
template <class F>
struct Paint {
  F colour[3] = {0.f, 0.f, 0.f};
  F depth = 0.f;

  POPTIMAL_INLINE void add(F weight, const float* splat_colour, float splat_depth) {
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) colour[c] = colour[c] + weight * splat_colour[c];
    depth = depth + weight * splat_depth;
  }
  POPTIMAL_INLINE void finish(F transmittance, const Settings& settings) {
    add(transmittance, settings.background, 0.f);
  }
};

// What the forks of Inria's rasteriser also report of a pixel.
template <class F, class I>
struct Landmarks {
  F median = -1.f;  // the depth at which transmittance falls under a half; negative until it does
  I end = 0;        // the position after the last splat blended

  POPTIMAL_INLINE void add(F weight, F transmittance, float depth, int position) {
    median = select((transmittance < 0.5f) & (median < 0.f), F(depth), median);
    end = select(weight > 0.f, I(position + 1), end);
  }
};

}  // namespace poptimal
