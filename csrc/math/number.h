// The arithmetic that the formulas are written in, for one float. cpu/lanes.h gives the same names
// for a SIMD vector, so a formula templated on its number type F serves both back ends.
#pragma once

#include <cmath>
#include <cstdint>

// Inlining is forced because a shared copy compiled for AVX could be linked into the baseline code.
#ifdef __CUDACC__
#define POPTIMAL_INLINE __host__ __device__ __forceinline__
#define POPTIMAL_UNROLL _Pragma("unroll")
#define POPTIMAL_LAMBDA
#else
#define POPTIMAL_INLINE inline __attribute__((always_inline))
#define POPTIMAL_UNROLL _Pragma("GCC unroll 48")
#define POPTIMAL_LAMBDA __attribute__((always_inline))
#endif

namespace poptimal {

constexpr float kLog2E = 1.44269504f;

POPTIMAL_INLINE float select(bool mask, float yes, float no) { return mask ? yes : no; }
POPTIMAL_INLINE int select(bool mask, int yes, int no) { return mask ? yes : no; }
POPTIMAL_INLINE float minimum(float a, float b) { return fminf(a, b); }
POPTIMAL_INLINE float maximum(float a, float b) { return fmaxf(a, b); }
POPTIMAL_INLINE float fused(float a, float b, float c) { return fmaf(a, b, c); }
POPTIMAL_INLINE float round_down(float x) { return floorf(x); }
POPTIMAL_INLINE float square_root(float x) { return sqrtf(x); }
POPTIMAL_INLINE float exponential(float x) { return expf(x); }
POPTIMAL_INLINE float logarithm(float x) { return logf(x); }
POPTIMAL_INLINE float log_one_plus(float x) { return log1pf(x); }

// For the pixel loops. Results under 2^-126 may be anything.
POPTIMAL_INLINE float fast_exp2(float x) { return exp2f(x); }

// To two units in the last place, for b under 2^126.
POPTIMAL_INLINE float fast_divide(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fdividef(a, b);
#else
  return a / b;
#endif
}

// What comparing two F gives.
template <class F>
using MaskOf = decltype(F() < F());

template <class F>
POPTIMAL_INLINE F clamp(F x, F low, F high) {
  return minimum(maximum(x, low), high);
}

template <class F>
POPTIMAL_INLINE F round_up(F x) {
  return -round_down(-x);
}

template <class F>
POPTIMAL_INLINE F dot3(const F* a, const F* b) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

template <class I>
POPTIMAL_INLINE constexpr I divide_up(I a, I b) {
  return (a + b - 1) / b;
}

}  // namespace poptimal
