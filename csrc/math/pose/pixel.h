// A pixel's rows of the Jacobian by a twist, and what they add to J^T J and J^T r.
//
// A pose moves all the splats of a pixel together, so their derivatives are summed before they are
// squared. With only six of them, it is cheapest to carry them front to back beside the values:
// one pass, and nothing to undo.
#pragma once

#include "math/pose/jacobian.h"

namespace poptimal {

// A view's sums: the lower triangle of J^T J row by row, J^T r, the loss and the pixels' weight.
constexpr int kPoseGradient = kTwist * (kTwist + 1) / 2, kPoseLoss = kPoseGradient + kTwist;
constexpr int kPoseWeight = kPoseLoss + 1, kPoseSums = kPoseWeight + 1, kPoseStride = 32;

// What makes a pixel count for less.
struct PoseLoss {
  float color_weight;  // 1, or 0 to compare depth alone
  float min_alpha;     // a pixel that is covered less is left out
  float huber;         // past this length, a residual's loss grows only linearly
};

// The terms that a pass needs. Its pixel loop is compiled once for each choice.
template <bool Depth, bool Shaded, bool Antialiased>
struct PoseTerms {
  static constexpr int kChannels = 3 + Depth;
  static constexpr bool kDepth = Depth, kShaded = Shaded, kAntialiased = Antialiased;
  // How much of a SplatMotion is read, in whole quads.
  static constexpr int kFloats = Antialiased ? kMotionFloats : Shaded ? 44 : 32;
};

template <bool Depth, class Visit>
inline auto with_pose_terms(const GaussianArrays& scene, bool antialiased, Visit visit) {
  if (antialiased) return visit(PoseTerms<Depth, true, true>{});
  if (scene.coefficients > 1) return visit(PoseTerms<Depth, true, false>{});
  return visit(PoseTerms<Depth, false, false>{});
}

// Calls visit with an object of the PoseTerms' type.
template <class Visit>
inline auto with_pose_terms(const GaussianArrays& scene, const RasterSettings& settings,
                            Visit visit) {
  return settings.depth_scale > 0.f ? with_pose_terms<true>(scene, settings.antialiased, visit)
                                    : with_pose_terms<false>(scene, settings.antialiased, visit);
}

// What a pixel takes from one splat.
template <class F>
struct PosePair {
  F alpha, v;
  F slope;  // T d(alpha) / d log(alpha)
  Whitened<F> z;
};

// blend_forward, and what its derivatives need.
template <class F, class I>
POPTIMAL_INLINE PosePair<F> blend_for_pose(F power, const Whitened<F>& z,
                                           const RasterSettings& settings, Pixel<F, I>& pixel) {
  const F before = pixel.unstopped, uncapped = fast_exp2(power);
  const F v = blend_forward(power, pixel.last, settings, pixel);
  const MaskOf<F> blended = (power >= kLog2MinAlpha) & pixel.is_open(settings);
  return {select(blended, minimum(uncapped, F(settings.max_alpha)), F(0.f)), v,
          select(blended & (uncapped <= settings.flat_alpha), uncapped * before, F(0.f)), z};
}

// The derivatives of a pixel's transmittance, colors and depth. They start as zeros.
template <class Terms, class F>
struct PoseRows {
  static constexpr int kChannels = Terms::kChannels;

  F transmittance_row[kTwist], row[kChannels][kTwist];

  POPTIMAL_INLINE void add(const PosePair<F>& pair, const float* color, float depth,
                           const SplatMotion<float>& motion) {
    const Whitened<F>& z = pair.z;
    const F across = pair.slope * z.z1, down = pair.slope * z.z2;
    const F m[kConicRows] = {pair.slope, across, down, across * z.z1, across * z.z2, down * z.z2};
    POPTIMAL_UNROLL
    for (int k = 0; k < kTwist; ++k) {
      F dv = pair.alpha * transmittance_row[k];
      if (Terms::kAntialiased) dv = fused(m[0], F(motion.opacity[k]), dv);
      POPTIMAL_UNROLL
      for (int r = 1; r < kConicRows; ++r) {
        // The conic's factor is triangular, so t[0] has no term in z2 alone.
        if (k > 0 || (r != 2 && r != 5)) dv = fused(m[r], F(motion.conic[r - 1][k]), dv);
      }
      transmittance_row[k] = transmittance_row[k] - dv;
      POPTIMAL_UNROLL
      for (int c = 0; c < kChannels; ++c) {
        F& entry = row[c][k];
        entry = fused(dv, F(c < 3 ? color[c % 3] : depth), entry);
        if (Terms::kShaded && c < 3 && k < 3)
          entry = fused(pair.v, F(motion.color[c % 3][k % 3]), entry);
        if (c == 3 && k == 2) entry = entry + pair.v;
        if (c == 3 && (k == 3 || k == 4)) entry = fused(pair.v, F(motion.depth[k == 4]), entry);
      }
    }
  }

  // Puts the background behind, and adds the pixel to sums[kPoseSums]. `target` holds the
  // photograph's channels. A depth that is not positive and finite is no reading, and has no row.
  POPTIMAL_INLINE void finish(Accumulator<F> image, F transmittance, const F* target, F weight,
                              const PoseLoss& loss, const RasterSettings& settings, F* sums) {
    image.finish(transmittance, settings);
    F residual[kChannels], share[kChannels], square = 0.f;
    POPTIMAL_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      if (c < 3) {
        const float background = settings.background[c % 3];
        POPTIMAL_UNROLL
        for (int k = 0; k < kTwist; ++k) row[c][k] = row[c][k] + transmittance_row[k] * background;
        residual[c] = image.color[c % 3] - target[c];
        share[c] = loss.color_weight;
      } else {
        const MaskOf<F> is_read = (target[c] > 0.f) & (target[c] < INFINITY);
        residual[c] = select(is_read, image.depth - target[c], F(0.f));
        share[c] = select(is_read, F(settings.depth_scale * settings.depth_scale), F(0.f));
      }
      square = square + share[c] * residual[c] * residual[c];
    }
    const F shares = share[0] + share[kChannels - 1];
    weight = select((1.f - transmittance >= loss.min_alpha) & (shares > 0.f), weight, F(0.f));
    const F length = square_root(square), capped = minimum(length, F(loss.huber));
    sums[kPoseLoss] = sums[kPoseLoss] + weight * capped * (length - 0.5f * capped);
    sums[kPoseWeight] = sums[kPoseWeight] + weight;
    weight = select(capped < length, weight * capped / length, weight);
    POPTIMAL_UNROLL
    for (int c = 0; c < kChannels; ++c) {
      POPTIMAL_UNROLL
      for (int i = 0; i < kTwist; ++i) {
        const F weighted = weight * share[c] * row[c][i];
        sums[kPoseGradient + i] = sums[kPoseGradient + i] + weighted * residual[c];
        POPTIMAL_UNROLL
        for (int j = 0; j < kTwist; ++j) {
          if (j > i) continue;
          F& entry = sums[i * (i + 1) / 2 + j];
          entry = entry + weighted * row[c][j];
        }
      }
    }
  }
};

}  // namespace poptimal
