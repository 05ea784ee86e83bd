// A pinhole or a Fisheye624 camera: from a point to its pixel, and back.
#pragma once

#include "math/camera/pinhole.h"

namespace poptimal::aria {

struct Lens {
  Camera camera;    // a pose that is not valid is all NaN, and so sees nothing
  float radius[2];  // pixels: the ellipse round the principal point in which the model holds
  float is_fisheye;
  float radial[6], tangential[2], prism[4];
};

// The camera z between which a point counts as seen.
struct Span {
  float near, far;
};

using poptimal::maximum;
using poptimal::square_root;
POPTIMAL_INLINE double maximum(double a, double b) { return fmax(a, b); }
POPTIMAL_INLINE double square_root(double x) { return sqrt(x); }
POPTIMAL_INLINE double arc(double across, double along) { return atan2(across, along); }
POPTIMAL_INLINE float arc(float across, float along) { return atan2f(across, along); }

// From (a, b), whose length is the angle off the axis, to the image plane at unit focal length.
// Returns the slope of the radial part: past where that falls, the model folds back on the image.
template <class F>
POPTIMAL_INLINE F distort(const Lens& lens, F a, F b, F* out) {
  const F square = a * a + b * b;
  F gain = 0.f, slope = 0.f;
  POPTIMAL_UNROLL
  for (int i = 5; i >= 0; --i) {
    gain = (gain + lens.radial[i]) * square;
    slope = (slope + (2 * i + 3) * lens.radial[i]) * square;
  }
  const F p[2] = {a + a * gain, b + b * gain}, length = p[0] * p[0] + p[1] * p[1];
  const F along = 2.f * (p[0] * lens.tangential[0] + p[1] * lens.tangential[1]);
  POPTIMAL_UNROLL
  for (int i = 0; i < 2; ++i)
    out[i] = p[i] + along * p[i] +
             length * (lens.tangential[i] + (lens.prism[2 * i] + lens.prism[2 * i + 1] * length));
  return 1.f + slope;
}

template <class F>
POPTIMAL_INLINE MaskOf<F> in_radius(const Lens& lens, F x, F y) {
  const F a = x * (lens.camera.fx / lens.radius[0]), b = y * (lens.camera.fy / lens.radius[1]);
  return a * a + b * b < 1.f;
}

template <class F>
struct Seen {
  F ray[3];  // from the camera to the point, in the world
  F x, y;    // pixels
  F depth;
  MaskOf<F> inside;  // never for a NaN
};

template <class F>
POPTIMAL_INLINE Seen<F> see(const Lens& lens, const F* point, Span span) {
  const Camera& camera = lens.camera;
  Seen<F> s;
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) s.ray[i] = (point[i] - camera.eye[i]) - camera.eye_rest[i];
  F local[3], plane[2];
  to_camera(camera, s.ray, local);
  s.depth = local[2];
  s.inside = (s.depth > span.near) & (s.depth < span.far);
  if (lens.is_fisheye != 0.f) {
    const F across = maximum(square_root(local[0] * local[0] + local[1] * local[1]), F(1e-18f));
    const F scale = arc(across, local[2]) / across;
    const F slope = distort(lens, local[0] * scale, local[1] * scale, plane);
    s.inside = s.inside & (slope > 0.f) & in_radius(lens, plane[0], plane[1]);
  } else {
    const F inverse_z = 1.f / local[2];
    plane[0] = local[0] * inverse_z, plane[1] = local[1] * inverse_z;
  }
  s.x = camera.fx * plane[0] + camera.cx;
  s.y = camera.fy * plane[1] + camera.cy;
  s.inside = s.inside & (s.x >= 0.f) & (s.x < camera.width) & (s.y >= 0.f) & (s.y < camera.height);
  return s;
}

// The direction through a pixel, in the world and with a camera z of 1; NaN where the model has
// none.
POPTIMAL_INLINE void unproject(const Lens& lens, double x, double y, double* direction) {
  const Camera& camera = lens.camera;
  const double goal[2] = {(x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy};
  double a = goal[0], b = goal[1];
  if (lens.is_fisheye != 0.f) {
    constexpr double kStep = 1e-6;
    double miss = 1, slope = 0;
    for (int round = 0; round < 20 && miss > 1e-20; ++round) {  // Newton's method
      double at[2], by_a[2], by_b[2];
      slope = distort(lens, a, b, at);
      distort(lens, a + kStep, b, by_a);
      distort(lens, a, b + kStep, by_b);
      for (int i = 0; i < 2; ++i) by_a[i] -= at[i], by_b[i] -= at[i], at[i] -= goal[i];
      const double scale = kStep / (by_a[0] * by_b[1] - by_a[1] * by_b[0]);
      a -= scale * (at[0] * by_b[1] - at[1] * by_b[0]);
      b -= scale * (at[1] * by_a[0] - at[0] * by_a[1]);
      miss = at[0] * at[0] + at[1] * at[1];
    }
    const double angle = fmax(sqrt(a * a + b * b), 1e-18);
    const bool holds =
        miss < 1e-12 && slope > 0 && angle < 1.56 && in_radius(lens, goal[0], goal[1]);
    const double stretch = holds ? tan(angle) / angle : NAN;
    a *= stretch, b *= stretch;
  }
  for (int i = 0; i < 3; ++i)
    direction[i] = camera.rotation[0][i] * a + camera.rotation[1][i] * b + camera.rotation[2][i];
}

}  // namespace poptimal::aria
