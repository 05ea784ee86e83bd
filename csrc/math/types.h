// The records that the formulas read: the scene, a camera, the renderer's rules and the parameters
// asked for.
#pragma once

#include "math/number.h"

namespace poptimal {

// Raw parameters come in this order: 3 means, 3 log-scales, 4 quaternion entries (wxyz), 1 logit
// opacity, then 3 channels for each SH coefficient. The first 11 are called the geometry.
constexpr int kMean = 0, kScale = 3, kQuat = 6, kOpacity = 10, kGeometry = 11;
constexpr int kMaxCoefficients = 16;
constexpr int kMaxParameters = kGeometry + 3 * kMaxCoefficients;

// What a scene's tensors hold, and so what derivatives are taken by.
enum class Form {
  kRaw,
  // Scales and opacities as Inria's rasteriser takes them, and quaternions that are not normalised.
  kActivated,
  // Likewise, but the scales and quaternions hold a covariance: xx, xy, xz; yy, yz, zz and a spare.
  kCovariance,
};

struct Scene {
  const float* means;            // [count, 3]
  const float* log_scales;       // [count, 3]
  const float* quats;            // [count, 4]
  const float* logit_opacities;  // [count]
  const float* sh;               // [count, coefficients, 3]
  int count;
  int coefficients;
  Form form;
  bool plain_colour;  // the one coefficient is the colour itself, and is not clamped
};

// x right, y down, z forward. Pixel (i, j) has its centre at (i + 0.5, j + 0.5).
struct Camera {
  float rotation[3][3];  // world to camera
  // The centre is eye + eye_rest. Two floats keep a scene far from the origin sharp.
  float eye[3], eye_rest[3];
  float fx, fy, cx, cy, width, height;  // pixels
};

struct Settings {
  float background[3];
  float near;
  float max_alpha;
  float flat_alpha;  // an alpha above this has no derivative
  float min_transmittance;
  float min_compensation;  // floor of the antialiasing factor on opacity
  float depth_scale;       // the root of the weight of the depth rows
  bool antialiased;
  bool inria;        // Inria's square reach, and its clamp in the projection's Jacobian
  bool inria_lists;  // list all that Inria's rasteriser does, even what no pixel blends
};

// The parameters that a Hessian covers, numbered from 0 in the order above.
struct Selection {
  int place[kGeometry];  // of each geometry parameter; -1 when it is left out
  int geometry;          // how many of those are in
  int first_coefficient, end_coefficient;
  int size;

  POPTIMAL_INLINE bool has_coefficient(int k) const {
    return k >= first_coefficient && k < end_coefficient;
  }
  POPTIMAL_INLINE int colour_place(int k, int channel) const {
    return geometry + 3 * (k - first_coefficient) + channel;
  }
};

}  // namespace poptimal
