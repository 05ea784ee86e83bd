// The Gaussians as the kernels read them.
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

struct GaussianArrays {
  const float* means;      // [count, 3]
  const float* scales;     // [count, 3]: logarithms, if the form is raw
  const float* quats;      // [count, 4]
  const float* opacities;  // [count]: logits, if the form is raw
  const float* sh;         // [count, coefficients, 3]
  int count;
  int coefficients;
  Form form;
  bool plain_color;  // the one coefficient is the color itself, and is not clamped
};

}  // namespace poptimal
