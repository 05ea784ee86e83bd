// A pinhole camera, and the Jacobian of its projection.
#pragma once

#include "math/number.h"

namespace poptimal {

// x right, y down, z forward. Pixel (i, j) has its center at (i + 0.5, j + 0.5).
struct Camera {
  float rotation[3][3];  // world to camera
  // The center is eye + eye_rest. Two floats keep a scene far from the origin sharp.
  float eye[3], eye_rest[3];
  float fx, fy, cx, cy, width, height;  // pixels
};

// How far R R^T may be from the identity. It admits three printed decimals, or float16.
constexpr double kRigidTolerance = 2e-3;

template <class F>
POPTIMAL_INLINE void to_camera(const Camera& camera, const F* world, F* out) {
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    const float* row = camera.rotation[i];
    out[i] = row[0] * world[0] + row[1] * world[1] + row[2] * world[2];
  }
}

// How far a point's image moves along one axis of the screen, in pixels, when the point moves by
// `along` on that axis of the camera and by `forward` in z. `tangent` is its x / z or y / z.
template <class F, class T>
POPTIMAL_INLINE F pinhole_jacobian(float focal, F inverse_z, F tangent, T along, T forward) {
  return focal * inverse_z * (along - tangent * forward);
}

}  // namespace poptimal
