// Color from spherical harmonics of degree 0 to 3, and its derivative by the mean.
#pragma once

#include "math/gaussians.h"

namespace poptimal {

// Calls visit(k, Y_k) for each coefficient of the real basis that 3DGS uses, at a unit direction.
template <class T, class Visit>
POPTIMAL_INLINE void for_each_harmonic(T x, T y, T z, int coefficients, Visit visit) {
  visit(0, T(0.28209479f));
  if (coefficients <= 1) return;
  visit(1, y * -0.48860251f);
  visit(2, z * 0.48860251f);
  visit(3, x * -0.48860251f);
  if (coefficients <= 4) return;
  const T xx = x * x, yy = y * y, zz = z * z, xy = x * y, across = xx + yy, twist = xx - yy;
  visit(4, xy * 1.09254843f);
  visit(5, y * z * -1.09254843f);
  visit(6, (zz * 2.f - across) * 0.31539157f);
  visit(7, x * z * -1.09254843f);
  visit(8, twist * 0.54627422f);
  if (coefficients <= 9) return;
  const T lobe = (zz * 4.f - across) * -0.45704580f;
  visit(9, y * (xx * 3.f - yy) * -0.59004359f);
  visit(10, xy * z * 2.89061144f);
  visit(11, y * lobe);
  visit(12, z * (zz * 2.f - across * 3.f) * 0.37317633f);
  visit(13, x * lobe);
  visit(14, z * twist * 1.44530572f);
  visit(15, x * (xx - yy * 3.f) * -0.59004359f);
}

// A value with its derivatives by the three coordinates of the mean.
template <class F>
struct Dual {
  F value, x, y, z;

  POPTIMAL_INLINE Dual(F value, F x, F y, F z) : value(value), x(x), y(y), z(z) {}
  POPTIMAL_INLINE explicit Dual(float constant) : value(constant), x(0.f), y(0.f), z(0.f) {}
  POPTIMAL_INLINE Dual operator+(const Dual& b) const {
    return {value + b.value, x + b.x, y + b.y, z + b.z};
  }
  POPTIMAL_INLINE Dual operator-(const Dual& b) const {
    return {value - b.value, x - b.x, y - b.y, z - b.z};
  }
  POPTIMAL_INLINE Dual operator*(F k) const { return {value * k, x * k, y * k, z * k}; }
  POPTIMAL_INLINE Dual operator*(const Dual& b) const {
    return {value * b.value, x * b.value + value * b.x, y * b.value + value * b.y,
            z * b.value + value * b.z};
  }
};

template <class F>
struct Shading {
  F color[3];
  F lit[3];                   // 1, or 0 where the channel is clamped at black
  F slope[3][3];              // d color[c] / d mean[i]
  F basis[kMaxCoefficients];  // d color / d coefficient, before the clamp; 0 above the degree
};

// `ray` runs from the camera to the mean, and `sh` is [coefficients, 3]. What a caller does not
// read is never computed, since all of this is inlined.
template <class F>
POPTIMAL_INLINE Shading<F> shade(const F* ray, const F* sh, const GaussianArrays& scene) {
  const F inverse_distance = 1.f / square_root(dot3(ray, ray));
  const F x = ray[0] * inverse_distance, y = ray[1] * inverse_distance,
          z = ray[2] * inverse_distance;
  const F xy = -x * y * inverse_distance, xz = -x * z * inverse_distance,
          yz = -y * z * inverse_distance;
  const Dual<F> along_x(x, (y * y + z * z) * inverse_distance, xy, xz);
  const Dual<F> along_y(y, xy, (x * x + z * z) * inverse_distance, yz);
  const Dual<F> along_z(z, xz, yz, (x * x + y * y) * inverse_distance);

  Shading<F> out;
  POPTIMAL_UNROLL
  for (int k = 0; k < kMaxCoefficients; ++k) out.basis[k] = 0.f;
  Dual<F> sum[3] = {Dual<F>(0.5f), Dual<F>(0.5f), Dual<F>(0.5f)};
  for_each_harmonic(along_x, along_y, along_z, scene.coefficients,
                    [&](int k, const Dual<F>& harmonic) POPTIMAL_LAMBDA {
                      out.basis[k] = harmonic.value;
                      POPTIMAL_UNROLL
                      for (int c = 0; c < 3; ++c) sum[c] = sum[c] + harmonic * sh[3 * k + c];
                    });
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) {
    out.color[c] = maximum(sum[c].value, F(0.f));
    out.lit[c] = select(sum[c].value >= 0.f, F(1.f), F(0.f));
    out.slope[c][0] = sum[c].x * out.lit[c];
    out.slope[c][1] = sum[c].y * out.lit[c];
    out.slope[c][2] = sum[c].z * out.lit[c];
  }
  if (scene.plain_color) {
    out.basis[0] = 1.f;
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) out.color[c] = sh[c], out.lit[c] = 1.f;
  }
  return out;
}

}  // namespace poptimal
