// B: how a Gaussian's parameters move its splat in one view.
//
// d log(alpha) = g . m, with g = (d log opacity, A d centre, E00 / 2, E01, E11 / 2) and
// E = A dC A^T. The rows of B are g and then d colour. Thresholds are held fixed.
#pragma once

#include "math/harmonics.h"
#include "math/moments.h"
#include "math/projection.h"

namespace poptimal {

// Whether a geometry parameter can move a row of B. The other entries are never set or read.
POPTIMAL_INLINE constexpr bool moves(int parameter, int row) {
  if (parameter < kScale) return true;
  return row == 0 || (parameter < kOpacity && row >= 3 && row < kShapeRows);
}

// The column of SH coefficient k in channel c has one entry, basis[k] lit[c] in that channel's row.
template <class F>
struct Jacobian {
  F column[kGeometry][kRows];
  Shading<F> shading;
};

// Rows 3 to 5 for E = a b^T + b a^T.
template <class F>
POPTIMAL_INLINE void set_stretch(const F* a, const F* b, F* column) {
  column[3] = a[0] * b[0];
  column[4] = a[0] * b[1] + a[1] * b[0];
  column[5] = a[1] * b[1];
}

template <class F>
POPTIMAL_INLINE void scale_columns(const Gaussian<F>& g, const Projection<F>& p, Jacobian<F>& b) {
  POPTIMAL_UNROLL
  for (int j = 0; j < 3; ++j) {
    const F axis[2] = {p.whitened[j][0] * g.scale[j], p.whitened[j][1] * g.scale[j]};
    set_stretch(axis, axis, b.column[kScale + j]);
  }
}

// A turn about axis i trades axes j and k, and so changes nothing where their scales are equal.
template <class F>
POPTIMAL_INLINE void quaternion_columns(const Gaussian<F>& g, const Projection<F>& p,
                                        Jacobian<F>& b) {
  F turn[3][kShapeRows];
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    const F gap = (g.scale[j] - g.scale[k]) * (g.scale[j] + g.scale[k]) * (2.f * g.inverse_length);
    const F scaled[2] = {p.whitened[j][0] * gap, p.whitened[j][1] * gap};
    set_stretch(scaled, p.whitened[k], turn[i]);
  }
  // The turn is the vector part of 2 conj(q) dq.
  const F w = g.quat[0], *v = g.quat + 1;
  POPTIMAL_UNROLL
  for (int r = 3; r < kShapeRows; ++r) {
    b.column[kQuat][r] = -(v[0] * turn[0][r] + v[1] * turn[1][r] + v[2] * turn[2][r]);
    POPTIMAL_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      b.column[kQuat + 1 + i][r] = w * turn[i][r] - v[k] * turn[j][r] + v[j] * turn[k][r];
    }
  }
}

// Moving the mean moves the centre, shrinks the splat with depth, shears it as the line of sight
// turns, and changes its colour. Needs the scale columns and the shading.
template <class F>
POPTIMAL_INLINE void mean_columns(const Gaussian<F>& g, const Projection<F>& p,
                                  const Camera& camera, const Settings& settings, Jacobian<F>& b) {
  const F nearness = 1.f / p.depth;
  const float focal[2] = {camera.fx, camera.fy};
  F tilt[2] = {0.f, 0.f};
  POPTIMAL_UNROLL
  for (int j = 0; j < 3; ++j) {
    const F deep = g.scale[j] * p.axis_depth[j] * nearness;
    tilt[0] = tilt[0] - p.whitened[j][0] * g.scale[j] * deep;
    tilt[1] = tilt[1] - p.whitened[j][1] * g.scale[j] * deep;
  }
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const F deeper = camera.rotation[2][i] * nearness;
    F shift[2], swing[2];  // of the centre, and of the clamped tangents, in pixels
    POPTIMAL_UNROLL
    for (int a = 0; a < 2; ++a) {
      shift[a] = focal[a] * (camera.rotation[a][i] * nearness - p.tangent[a] * deeper);
      // Inria holds the clamped x or y constant, not the clamped tangent.
      const F held = settings.inria ? -focal[a] * p.clamped[a] * deeper : F(0.f);
      swing[a] = select(p.clamped[a] == p.tangent[a], shift[a], held);
    }
    F* column = b.column[kMean + i];
    column[1] = p.shape.xx * shift[0] + p.shape.xy * shift[1];
    column[2] = p.shape.yy * shift[1];
    const F shear[2] = {p.shape.xx * swing[0] + p.shape.xy * swing[1], p.shape.yy * swing[1]};
    set_stretch(shear, tilt, column);
    POPTIMAL_UNROLL
    for (int r = 3; r < kShapeRows; ++r) {
      const F size = b.column[kScale][r] + b.column[kScale + 1][r] + b.column[kScale + 2][r];
      column[r] = column[r] - size * deeper;
    }
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) column[kShapeRows + c] = b.shading.slope[c][i];
  }
}

// Row 0. Antialiasing ties opacity to C: with N = blur A A^T, d log(opacity) = tr(K E) / 2 for
// K = (I - N)^-1 - I = (N - det(N) I) / det(I - N).
template <class F>
POPTIMAL_INLINE void opacity_row(const Gaussian<F>& g, const Projection<F>& p,
                                 const Settings& settings, Jacobian<F>& b) {
  b.column[kOpacity][0] = g.transparency;
  POPTIMAL_UNROLL
  for (int i = 0; i < kOpacity; ++i) b.column[i][0] = 0.f;
  if (!settings.antialiased) return;
  const Shape<F>& s = p.shape;
  const float floor = settings.min_compensation * settings.min_compensation;
  const F gain = select(p.compensation > floor, kBlur / p.compensation, F(0.f));
  const F k[3] = {gain * (s.xx * s.xx * (1.f - kBlur * s.yy * s.yy) + s.xy * s.xy),
                  gain * s.xy * s.yy, gain * s.yy * s.yy * (1.f - kBlur * s.xx * s.xx)};
  POPTIMAL_UNROLL
  for (int i = 0; i < kOpacity; ++i) b.column[i][0] = dot3(k, b.column[i] + 3);
}

template <class F>
POPTIMAL_INLINE void differentiate(const F* raw, const F* sh, int coefficients,
                                   const Camera& camera, const Settings& settings, Jacobian<F>& b) {
  const Gaussian<F> g = activate(raw);
  const Projection<F> p = project(g, camera, settings);
  b.shading = shade(p.ray, sh, coefficients);
  scale_columns(g, p, b);
  quaternion_columns(g, p, b);
  mean_columns(g, p, camera, settings, b);
  opacity_row(g, p, settings, b);
}

}  // namespace poptimal
