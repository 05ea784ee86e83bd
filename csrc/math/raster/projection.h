// EWA (elliptical weighted average) projection: from a Gaussian's parameters to its conic on the
// screen. C = J Sigma J^T + blur I, where J is the pinhole Jacobian at the mean.
#pragma once

#include "math/camera/pinhole.h"
#include "math/gaussians.h"
#include "math/raster/settings.h"

namespace poptimal {

// The part of the projection that no camera changes.
template <class F>
struct Gaussian {
  F mean[3], scale[3];
  F quat[4];  // of unit length, if the form is raw
  F inverse_length;
  F axis[3][3];  // axis[j] is what scale[j] multiplies, in the world
  F log2_opacity;
  F opacity_slope;  // d log(opacity) / d parameter
};

// Any axes whose squares add up to the covariance will do, so these are its Cholesky factor. The
// clamps keep it finite where rounding has made a flat Gaussian's covariance indefinite.
template <class F>
POPTIMAL_INLINE void cholesky_axes(const F* c, F (&axis)[3][3]) {
  const F first = square_root(maximum(c[0], F(1e-36f)));
  const F y = c[1] / first, z = c[2] / first;
  const F second = square_root(maximum(c[3] - y * y, maximum(2e-7f * c[3], F(1e-36f))));
  const F room = square_root(maximum(c[5] - z * z, F(0.f)));
  const F yz = clamp((c[4] - y * z) / second, -room, room);
  const F columns[3][3] = {{first, y, z},
                           {0.f, second, yz},
                           {0.f, 0.f, square_root(maximum(room * room - yz * yz, F(0.f)))}};
  POPTIMAL_UNROLL
  for (int i = 0; i < 9; ++i) axis[i / 3][i % 3] = columns[i / 3][i % 3];
}

template <class F>
POPTIMAL_INLINE Gaussian<F> activate(const F* raw, Form form) {
  Gaussian<F> g;
  const F* q = raw + kQuat;
  if (form == Form::kRaw) {
    g.inverse_length = 1.f / square_root(q[0] * q[0] + dot3(q + 1, q + 1));
    POPTIMAL_UNROLL
    for (int i = 0; i < 3; ++i) g.scale[i] = exponential(raw[kScale + i]);
    const F odds = exponential(-raw[kOpacity]);
    g.log2_opacity = log_one_plus(odds) * -kLog2E;
    g.opacity_slope = odds / (1.f + odds);
  } else {
    g.inverse_length = 1.f;
    POPTIMAL_UNROLL
    for (int i = 0; i < 3; ++i) g.scale[i] = form == Form::kActivated ? raw[kScale + i] : F(1.f);
    const F opacity = maximum(raw[kOpacity], F(1e-30f));
    g.log2_opacity = logarithm(opacity) * kLog2E;
    g.opacity_slope = 1.f / opacity;
  }
  POPTIMAL_UNROLL
  for (int i = 0; i < 4; ++i) g.quat[i] = q[i] * g.inverse_length;
  const F w = g.quat[0], *v = g.quat + 1;
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    g.mean[i] = raw[kMean + i];
    g.axis[i][i] = 1.f - 2.f * (v[j] * v[j] + v[k] * v[k]);
    g.axis[i][j] = 2.f * (v[i] * v[j] + w * v[k]);
    g.axis[i][k] = 2.f * (v[i] * v[k] - w * v[j]);
  }
  if (form == Form::kCovariance) cholesky_axes(raw + kScale, g.axis);
  return g;
}

// A splat as the pixel loops see it. Its conic C^-1 is kept as the Cholesky factor A = [[xx, xy],
// [0, yy]], with A^T A = C^-1, so the whitened offset z = A (pixel - center) gives alpha = opacity
// exp(-|z|^2 / 2).
template <class F>
struct Conic {
  F x, y, xx, xy, yy, log2_opacity;
};

template <class F>
struct Projection {
  Conic<F> conic;
  F variance[2];   // the diagonal of C, in pixels^2
  F compensation;  // det(C before the blur) / det(C)
  F ray[3];        // from the camera to the mean, in the world
  F depth;
  F tangent[2];      // x / z and y / z
  F clamped[2];      // the same, as the Jacobian of the projection uses them
  F axis_depth[3];   // the camera z of each unit axis
  F whitened[3][2];  // each unit axis on the screen, times A
};

// Holds a tangent to the image widened by 15% on each side. Inria's rule takes it as centered.
template <class F>
POPTIMAL_INLINE F clamp_tangent(F tangent, float focal, float center, float size, bool inria) {
  if (inria) center = 0.5f * size;
  return clamp(tangent, F((-0.15f * size - center) / focal), F((1.15f * size - center) / focal));
}

template <class F>
POPTIMAL_INLINE Projection<F> project(const Gaussian<F>& g, const Camera& camera,
                                      const RasterSettings& settings) {
  const F blur = settings.blur;
  Projection<F> p;
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) p.ray[i] = (g.mean[i] - camera.eye[i]) - camera.eye_rest[i];
  F point[3];
  to_camera(camera, p.ray, point);
  p.depth = point[2];
  const F inverse_z = 1.f / p.depth;
  p.tangent[0] = point[0] * inverse_z;
  p.tangent[1] = point[1] * inverse_z;
  p.clamped[0] = clamp_tangent(p.tangent[0], camera.fx, camera.cx, camera.width, settings.inria);
  p.clamped[1] = clamp_tangent(p.tangent[1], camera.fy, camera.cy, camera.height, settings.inria);

  // Each axis on the screen: (unit_x, unit_y) for unit length, (across, down) for its own.
  F unit_x[3], unit_y[3], across[3], down[3];
  POPTIMAL_UNROLL
  for (int j = 0; j < 3; ++j) {
    F axis[3];
    to_camera(camera, g.axis[j], axis);
    p.axis_depth[j] = axis[2];
    unit_x[j] = pinhole_jacobian(camera.fx, inverse_z, p.clamped[0], axis[0], axis[2]);
    unit_y[j] = pinhole_jacobian(camera.fy, inverse_z, p.clamped[1], axis[1], axis[2]);
    across[j] = unit_x[j] * g.scale[j];
    down[j] = unit_y[j] * g.scale[j];
  }
  p.variance[0] = dot3(across, across) + blur;
  p.variance[1] = dot3(down, down) + blur;
  const F yy = 1.f / square_root(p.variance[1]), blur_share = blur * yy * yy;

  // C00 C11 - C01^2 cancels for a needle. Expanded over pairs of axes it is a sum of squares, and
  // dividing by C11 first keeps it from overflowing.
  F area[3], lean[3], sharp = 0.f;
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    area[i] = unit_x[j] * unit_y[k] - unit_x[k] * unit_y[j];
    lean[i] = (down[i] * yy) * (g.scale[i] * yy);
    const F term = (area[i] * yy) * g.scale[j] * g.scale[k];
    sharp = sharp + term * term;
  }
  const F row_variance = sharp + dot3(across, across) * blur_share + blur;  // det(C) / C11
  const F xx = 1.f / square_root(row_variance);
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const int j = (i + 1) % 3, k = (i + 2) % 3;
    p.whitened[i][0] = xx * (blur_share * unit_x[i] + lean[j] * area[k] - lean[k] * area[j]);
    p.whitened[i][1] = yy * unit_y[i];
  }

  p.compensation = sharp * xx * xx;
  F log2_opacity = g.log2_opacity;
  if (settings.antialiased) {
    const F floor = settings.min_compensation * settings.min_compensation;
    log2_opacity = log2_opacity + 0.5f * kLog2E * logarithm(maximum(p.compensation, floor));
  }
  p.conic = {camera.fx * p.tangent[0] + camera.cx,
             camera.fy * p.tangent[1] + camera.cy,
             xx,
             -xx * (dot3(across, down) * yy * yy),
             yy,
             log2_opacity};
  return p;
}

}  // namespace poptimal
