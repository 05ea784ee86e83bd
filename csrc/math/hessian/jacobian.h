// B: how a Gaussian's parameters move its splat in one view.
//
// d log(alpha) = g . m, with g = (d log opacity, A d center, E00 / 2, E01, E11 / 2) and
// E = A dC A^T. The rows of B are g and then d color. Thresholds are held fixed.
#pragma once

#include "math/hessian/layouts.h"
#include "math/raster/harmonics.h"
#include "math/raster/projection.h"

namespace poptimal {

// Whether a geometry parameter can move a row of B. The other entries are never set or read.
POPTIMAL_INLINE constexpr bool moves(int parameter, int row) {
  if (parameter < kScale) return true;
  return row == 0 || (parameter < kOpacity && row >= 3 && row < kConicRows);
}

// The column of SH coefficient k in channel c has one entry, basis[k] lit[c] in that channel's row.
template <class F>
struct Jacobian {
  F column[kGeometry][kRows];
  Shading<F> shading;
  float deeper[3];  // d depth / d mean
  Conic<F> conic;
};

// Rows 3 to 5 for E = a b^T + b a^T.
template <class F>
POPTIMAL_INLINE void set_stretch(const F* a, const F* b, F* column) {
  column[3] = a[0] * b[0];
  column[4] = a[0] * b[1] + a[1] * b[0];
  column[5] = a[1] * b[1];
}

template <class F>
POPTIMAL_INLINE void scale_columns(const Gaussian<F>& g, const Projection<F>& p, Form form,
                                   Jacobian<F>& b) {
  POPTIMAL_UNROLL
  for (int j = 0; j < 3; ++j) {
    const F slope = form == Form::kRaw ? g.scale[j] * g.scale[j] : g.scale[j];  // of scale^2 / 2
    const F scaled[2] = {p.whitened[j][0] * slope, p.whitened[j][1] * slope};
    set_stretch(scaled, p.whitened[j], b.column[kScale + j]);
  }
}

// Each axis of the world on the screen, times A.
template <class F>
POPTIMAL_INLINE void whiten_world(const Projection<F>& p, const Camera& camera, F (&world)[3][2]) {
  const F inverse_z = 1.f / p.depth;
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const auto& r = camera.rotation;
    const F x = pinhole_jacobian(camera.fx, inverse_z, p.clamped[0], r[0][i], r[2][i]);
    const F y = pinhole_jacobian(camera.fy, inverse_z, p.clamped[1], r[1][i], r[2][i]);
    world[i][0] = p.conic.xx * x + p.conic.xy * y;
    world[i][1] = p.conic.yy * y;
  }
}

// An entry off the diagonal stands for both of its places in the matrix.
template <class F>
POPTIMAL_INLINE void covariance_columns(const F (&world)[3][2], Jacobian<F>& b) {
  POPTIMAL_UNROLL
  for (int entry = 0; entry < 7; ++entry) {
    const int i = entry < 3   ? 0
                  : entry < 5 ? 1
                              : 2,
              j = entry < 3   ? entry
                  : entry < 5 ? entry - 2
                              : 2;
    const float share = entry == 6 ? 0.f : i == j ? 0.5f : 1.f;
    const F scaled[2] = {world[i][0] * share, world[i][1] * share};
    set_stretch(scaled, world[j], b.column[kScale + entry]);
  }
}

// Without normalising, the axes are quadratics in four free entries.
template <class F>
POPTIMAL_INLINE void free_quaternion_columns(const Gaussian<F>& g, const Projection<F>& p,
                                             const F (&world)[3][2], Jacobian<F>& b) {
  F n[3][3][kConicRows];  // twice the column of axis[i][j]
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const F slope = 2.f * g.scale[i] * g.scale[i];
    const F scaled[2] = {p.whitened[i][0] * slope, p.whitened[i][1] * slope};
    POPTIMAL_UNROLL
    for (int j = 0; j < 3; ++j) set_stretch(scaled, world[j], n[i][j]);
  }
  const F w = g.quat[0], *v = g.quat + 1;
  POPTIMAL_UNROLL
  for (int r = 3; r < kConicRows; ++r) {
    b.column[kQuat][r] = 0.f;
    POPTIMAL_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      const F twist = n[j][k][r] - n[k][j][r];
      b.column[kQuat][r] = b.column[kQuat][r] + v[i] * twist;
      b.column[kQuat + 1 + i][r] = w * twist + v[j] * (n[i][j][r] + n[j][i][r]) +
                                   v[k] * (n[i][k][r] + n[k][i][r]) -
                                   2.f * v[i] * (n[j][j][r] + n[k][k][r]);
    }
  }
}

// A rotation about axis i trades axes j and k, and so changes nothing where their scales are equal.
template <class F>
POPTIMAL_INLINE void quaternion_columns(const Gaussian<F>& g, const Projection<F>& p,
                                        Jacobian<F>& b) {
  F rotation[3][kConicRows];
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    const F gap = (g.scale[j] - g.scale[k]) * (g.scale[j] + g.scale[k]) * (2.f * g.inverse_length);
    const F scaled[2] = {p.whitened[j][0] * gap, p.whitened[j][1] * gap};
    set_stretch(scaled, p.whitened[k], rotation[i]);
  }
  // The rotation is the vector part of 2 conj(q) dq.
  const F w = g.quat[0], *v = g.quat + 1;
  POPTIMAL_UNROLL
  for (int r = 3; r < kConicRows; ++r) {
    b.column[kQuat][r] = -(v[0] * rotation[0][r] + v[1] * rotation[1][r] + v[2] * rotation[2][r]);
    POPTIMAL_UNROLL
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      b.column[kQuat + 1 + i][r] =
          w * rotation[i][r] - v[k] * rotation[j][r] + v[j] * rotation[k][r];
    }
  }
}

// Moving the mean moves the center, shrinks the splat with depth, shears it as the line of sight
// turns, and changes its color. Needs the shading.
template <class F>
POPTIMAL_INLINE void mean_columns(const Gaussian<F>& g, const Projection<F>& p,
                                  const Camera& camera, const RasterSettings& settings,
                                  Jacobian<F>& b) {
  const F inverse_z = 1.f / p.depth;
  const float focal[2] = {camera.fx, camera.fy};
  F tilt[2] = {0.f, 0.f}, growth[3][kConicRows];
  POPTIMAL_UNROLL
  for (int j = 0; j < 3; ++j) {
    const F deep = g.scale[j] * p.axis_depth[j] * inverse_z;
    const F axis[2] = {p.whitened[j][0] * g.scale[j], p.whitened[j][1] * g.scale[j]};
    tilt[0] = tilt[0] - axis[0] * deep;
    tilt[1] = tilt[1] - axis[1] * deep;
    set_stretch(axis, axis, growth[j]);
  }
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    b.deeper[i] = camera.rotation[2][i];
    const F deeper = camera.rotation[2][i] * inverse_z;
    F shift[2], swing[2];  // of the center, and of the clamped tangents, in pixels
    POPTIMAL_UNROLL
    for (int a = 0; a < 2; ++a) {
      // pinhole_jacobian, multiplied out: `deeper` is shared with the terms below.
      shift[a] = focal[a] * (camera.rotation[a][i] * inverse_z - p.tangent[a] * deeper);
      // Inria holds the clamped x or y constant, not the clamped tangent.
      const F held = settings.inria ? -focal[a] * p.clamped[a] * deeper : F(0.f);
      swing[a] = select(p.clamped[a] == p.tangent[a], shift[a], held);
    }
    F* column = b.column[kMean + i];
    column[1] = p.conic.xx * shift[0] + p.conic.xy * shift[1];
    column[2] = p.conic.yy * shift[1];
    const F shear[2] = {p.conic.xx * swing[0] + p.conic.xy * swing[1], p.conic.yy * swing[1]};
    set_stretch(shear, tilt, column);
    POPTIMAL_UNROLL
    for (int r = 3; r < kConicRows; ++r) {
      const F size = growth[0][r] + growth[1][r] + growth[2][r];
      column[r] = column[r] - size * deeper;
    }
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) column[kConicRows + c] = b.shading.slope[c][i];
  }
}

// Row 0. Antialiasing ties opacity to C: with N = blur A A^T, d log(opacity) = tr(K E) / 2 for
// K = (I - N)^-1 - I = (N - det(N) I) / det(I - N).
template <class F>
POPTIMAL_INLINE void opacity_row(const Gaussian<F>& g, const Projection<F>& p,
                                 const RasterSettings& settings, Jacobian<F>& b) {
  b.column[kOpacity][0] = g.opacity_slope;
  POPTIMAL_UNROLL
  for (int i = 0; i < kOpacity; ++i) b.column[i][0] = 0.f;
  if (!settings.antialiased) return;
  const Conic<F>& s = p.conic;
  const float floor = settings.min_compensation * settings.min_compensation;
  const float blur = settings.blur;
  const F gain = select(p.compensation > floor, blur / p.compensation, F(0.f));
  const F k[3] = {gain * (s.xx * s.xx * (1.f - blur * s.yy * s.yy) + s.xy * s.xy),
                  gain * s.xy * s.yy, gain * s.yy * s.yy * (1.f - blur * s.xx * s.xx)};
  POPTIMAL_UNROLL
  for (int i = 0; i < kOpacity; ++i) b.column[i][0] = dot3(k, b.column[i] + 3);
}

template <class F>
POPTIMAL_INLINE void differentiate(const F* raw, const F* sh, const GaussianArrays& scene,
                                   const Camera& camera, const RasterSettings& settings,
                                   Jacobian<F>& b) {
  const Gaussian<F> g = activate(raw, scene.form);
  const Projection<F> p = project(g, camera, settings);
  b.shading = shade(p.ray, sh, scene);
  b.conic = p.conic;
  scale_columns(g, p, scene.form, b);
  if (scene.form == Form::kRaw) {
    quaternion_columns(g, p, b);
  } else {
    F world[3][2];
    whiten_world(p, camera, world);
    if (scene.form == Form::kActivated)
      free_quaternion_columns(g, p, world, b);
    else
      covariance_columns(world, b);
  }
  mean_columns(g, p, camera, settings, b);
  opacity_row(g, p, settings, b);
}

}  // namespace poptimal
