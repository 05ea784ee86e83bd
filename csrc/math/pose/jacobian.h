// How a camera's pose moves a splat: more columns for the B of math/hessian/jacobian.h.
//
// The camera's frame changes as point <- point + M point + t. A twist is the case in which M is the
// cross product with a rotation vector, and its six entries are t and then that vector.
#pragma once

#include "math/hessian/chain_rule.h"

namespace poptimal {

constexpr int kTwist = 6;

template <class F>
struct PoseJacobian {
  F by_shift[3][kRows];           // by t[a]
  F by_matrix[3][3][kConicRows];  // by M[a][b], which leaves the eye and so the color as they are
  F point[3];                     // the mean, in the camera's frame
};

template <class F>
POPTIMAL_INLINE PoseJacobian<F> differentiate_pose(const F* raw, const F* sh,
                                                   const GaussianArrays& scene,
                                                   const Camera& camera,
                                                   const RasterSettings& settings) {
  const Gaussian<F> g = activate(raw, scene.form);
  const Projection<F> p = project(g, camera, settings);

  // t moves the mean, in a world whose axes are the camera's.
  Camera aligned = camera;
  POPTIMAL_UNROLL
  for (int i = 0; i < 9; ++i) aligned.rotation[i / 3][i % 3] = i % 4 == 0;
  const Shading<F> shading = shade(p.ray, sh, scene);
  Jacobian<F> b;
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) to_camera(camera, shading.slope[c], b.shading.slope[c]);
  mean_columns(g, p, aligned, settings, b);

  // Row 0 is linear in rows 3 to 5, so unit columns give its slopes.
  POPTIMAL_UNROLL
  for (int i = kScale; i < kOpacity; ++i) {
    POPTIMAL_UNROLL
    for (int r = 3; r < kConicRows; ++r) b.column[i][r] = float(i - kScale == r - 3);
  }
  opacity_row(g, p, settings, b);
  const F opacity_slopes[3] = {b.column[kScale][0], b.column[kScale + 1][0],
                               b.column[kScale + 2][0]};

  // M[a][b] also lengthens each of the Gaussian's axes along a, by its part along b.
  F on_screen[3][2], spread[3][2] = {};
  whiten_world(p, aligned, on_screen);
  POPTIMAL_UNROLL
  for (int j = 0; j < 3; ++j) {
    F axis[3];
    to_camera(camera, g.axis[j], axis);
    POPTIMAL_UNROLL
    for (int i = 0; i < 6; ++i)
      spread[i / 2][i % 2] =
          spread[i / 2][i % 2] + (axis[i / 2] * g.scale[j]) * (p.whitened[j][i % 2] * g.scale[j]);
  }

  PoseJacobian<F> out;
  to_camera(camera, p.ray, out.point);
  POPTIMAL_UNROLL
  for (int a = 0; a < 3; ++a) {
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r) out.by_shift[a][r] = b.column[kMean + a][r];
    POPTIMAL_UNROLL
    for (int along = 0; along < 3; ++along) {
      F* column = out.by_matrix[a][along];
      set_stretch(on_screen[a], spread[along], column);
      POPTIMAL_UNROLL
      for (int r = 1; r < kConicRows; ++r) {
        const F moved = out.by_shift[a][r] * out.point[along];
        column[r] = r < 3 ? moved : column[r] + moved;
      }
      column[0] = dot3(opacity_slopes, column + 3);
    }
  }
  return out;
}

// The derivative of a loss by [M | t], row by row, padded to whole sectors.
constexpr int kPoseGradientSums = 12, kPoseGradientStride = 16;

// One splat's share of it, from its gradient sums.
template <class F>
POPTIMAL_INLINE void pose_gradient_of(const PoseJacobian<F>& b, const F* sums, F* out) {
  POPTIMAL_UNROLL
  for (int i = 0; i < kPoseGradientSums; ++i) {
    const int a = i / 4, along = i % 4;
    const F* column = along < 3 ? b.by_matrix[a][along % 3] : b.by_shift[a];
    F sum = a < 2 ? F(0.f) : along < 3 ? sums[kRows] * b.point[along % 3] : sums[kRows];
    POPTIMAL_UNROLL
    for (int r = 0; r < kRows; ++r)
      if (r < kConicRows || along == 3) sum = sum + sums[r] * column[r];
    out[i] = sum;
  }
}

// B for a twist, as the pixel loop reads it. What only some scenes need comes last.
template <class F>
struct SplatMotion {
  F conic[kConicRows - 1][kTwist];  // rows 1 to 5
  F depth[2];                       // by the rotations about x and y; by t[2] it is 1
  F color[3][3];                    // of channel c by t[a]; 0 at SH degree 0
  F opacity[kTwist];                // row 0, which is 0 without antialiasing
  F padding;

  POPTIMAL_INLINE static SplatMotion of(const PoseJacobian<F>& b) {
    SplatMotion motion;
    POPTIMAL_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      POPTIMAL_UNROLL
      for (int r = 0; r < kConicRows; ++r) {
        F* row = r ? motion.conic[r - 1] : motion.opacity;
        row[i] = b.by_shift[i][r];
        row[3 + i] = b.by_matrix[k][j][r] - b.by_matrix[j][k][r];
      }
      POPTIMAL_UNROLL
      for (int c = 0; c < 3; ++c) motion.color[c][i] = b.by_shift[i][kConicRows + c];
    }
    motion.depth[0] = b.point[1];
    motion.depth[1] = -b.point[0];
    motion.padding = 0.f;
    return motion;
  }
};
constexpr int kMotionFloats = sizeof(SplatMotion<float>) / sizeof(float);

}  // namespace poptimal
