// The operations on cameras' poses. Both add up each view in a fixed order, on every back end.
//
//   pose           each splat's motion -> project -> bin and sort -> blend, with derivatives
//   pose_gradient  gradient moments -> chain rule -> one gradient for each view
#pragma once

#include "math/pose/pixel.h"
#include "operations.h"

namespace poptimal {

struct Pose : Batch {
  SplatMotion<float>* motions;  // [splats], as scratch
  float* partials;              // [views, blocks of pixels, kPoseStride], as scratch
  Image<float> weights;         // of the pixels; 1 if not given
  Image<float> color, depth;    // the photograph. Without one, only J^T J means anything
  PoseLoss loss;
  double* totals;  // [cameras, kPoseStride]

  POPTIMAL_INLINE bool has_photograph() const { return color.data || depth.data; }
};

// The size of Pose::partials. No back end has more than eight blocks in 16 x 16 pixels.
inline size_t pose_partial_bytes(int views, int width, int height) {
  const size_t blocks = size_t(divide_up(width, 16)) * divide_up(height, 16) * 8;
  return views * blocks * kPoseStride * sizeof(float);
}

struct PoseGradient : SummedBatch {
  double* totals;  // [cameras, kPoseGradientStride]
};

// Partial sums of each view's gradient. They fit in the workspace that a score is sure to have.
constexpr int kPoseGradientParts =
    kScoreParts * sizeof(double) / (kPoseGradientStride * sizeof(float));

}  // namespace poptimal
