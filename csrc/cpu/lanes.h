// math/number.h for a SIMD vector. This is the only file that knows an instruction set.
//
// The CPU back end is compiled once for each set, inside the namespace that POPTIMAL_ISA names.
#pragma once

#include <cstring>

#include "math/number.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "The CPU back end needs x86-64 or 64-bit Arm."
#endif

namespace poptimal::POPTIMAL_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Integers __attribute__((vector_size(4 * kLanes)));
typedef float Quad __attribute__((vector_size(16)));
constexpr int kQuads = kLanes / 4;

struct Lanes {
  Floats v;
  Lanes() = default;
  POPTIMAL_INLINE Lanes(float x) : v(x - Floats{}) {}
  POPTIMAL_INLINE Lanes(Floats x) : v(x) {}
};

struct IntLanes {
  Integers v;
  IntLanes() = default;
  POPTIMAL_INLINE IntLanes(int x) : v(x - Integers{}) {}
  POPTIMAL_INLINE IntLanes(Integers x) : v(x) {}
};

POPTIMAL_INLINE Lanes operator+(Lanes a, Lanes b) { return a.v + b.v; }
POPTIMAL_INLINE Lanes operator-(Lanes a, Lanes b) { return a.v - b.v; }
POPTIMAL_INLINE Lanes operator*(Lanes a, Lanes b) { return a.v * b.v; }
POPTIMAL_INLINE Lanes operator/(Lanes a, Lanes b) { return a.v / b.v; }
POPTIMAL_INLINE Lanes operator-(Lanes a) { return -a.v; }
POPTIMAL_INLINE Integers to_integers(Lanes x) { return __builtin_convertvector(x.v, Integers); }
POPTIMAL_INLINE Lanes to_floats(Integers x) { return __builtin_convertvector(x, Floats); }

// interleave_low and interleave_high work within each group of four lanes.
#if defined(__AVX512F__)

struct Mask {
  __mmask16 m;
};
POPTIMAL_INLINE Mask operator<(Lanes a, Lanes b) {
  return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ)};
}
POPTIMAL_INLINE Mask operator<=(Lanes a, Lanes b) {
  return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_LE_OQ)};
}
POPTIMAL_INLINE Mask operator==(Lanes a, Lanes b) {
  return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_EQ_OQ)};
}
POPTIMAL_INLINE Mask operator<=(IntLanes a, IntLanes b) {
  return {_mm512_cmple_epi32_mask((__m512i)a.v, (__m512i)b.v)};
}
POPTIMAL_INLINE Mask operator&(Mask a, Mask b) { return {_kand_mask16(a.m, b.m)}; }
POPTIMAL_INLINE Mask operator!(Mask a) { return {_knot_mask16(a.m)}; }
POPTIMAL_INLINE Lanes select(Mask mask, Lanes yes, Lanes no) {
  return (Floats)_mm512_mask_blend_ps(mask.m, no.v, yes.v);
}
POPTIMAL_INLINE unsigned lane_bits(Mask mask) { return mask.m; }
POPTIMAL_INLINE Lanes minimum(Lanes a, Lanes b) { return (Floats)_mm512_min_ps(a.v, b.v); }
POPTIMAL_INLINE Lanes maximum(Lanes a, Lanes b) { return (Floats)_mm512_max_ps(a.v, b.v); }
POPTIMAL_INLINE Lanes fused(Lanes a, Lanes b, Lanes c) {
  return (Floats)_mm512_fmadd_ps(a.v, b.v, c.v);
}
POPTIMAL_INLINE Lanes square_root(Lanes x) { return (Floats)_mm512_sqrt_ps(x.v); }
POPTIMAL_INLINE Lanes round_down(Lanes x) { return (Floats)_mm512_floor_ps(x.v); }
POPTIMAL_INLINE Lanes interleave_low(Lanes a, Lanes b) {
  return (Floats)_mm512_unpacklo_ps(a.v, b.v);
}
POPTIMAL_INLINE Lanes interleave_high(Lanes a, Lanes b) {
  return (Floats)_mm512_unpackhi_ps(a.v, b.v);
}
POPTIMAL_INLINE Lanes join(const Quad* q) {
  const __m512 half = _mm512_insertf32x4(_mm512_castps128_ps512(q[0]), q[1], 1);
  return (Floats)_mm512_insertf32x4(_mm512_insertf32x4(half, q[2], 2), q[3], 3);
}
POPTIMAL_INLINE void split(Lanes x, Quad* q) {
  q[0] = _mm512_castps512_ps128(x.v);
  q[1] = _mm512_extractf32x4_ps(x.v, 1);
  q[2] = _mm512_extractf32x4_ps(x.v, 2);
  q[3] = _mm512_extractf32x4_ps(x.v, 3);
}

#else

struct Mask {
  Integers m;
};
POPTIMAL_INLINE Mask operator<(Lanes a, Lanes b) { return {a.v < b.v}; }
POPTIMAL_INLINE Mask operator<=(Lanes a, Lanes b) { return {a.v <= b.v}; }
POPTIMAL_INLINE Mask operator==(Lanes a, Lanes b) { return {a.v == b.v}; }
POPTIMAL_INLINE Mask operator<=(IntLanes a, IntLanes b) { return {a.v <= b.v}; }
POPTIMAL_INLINE Mask operator&(Mask a, Mask b) { return {a.m & b.m}; }
POPTIMAL_INLINE Mask operator!(Mask a) { return {~a.m}; }
POPTIMAL_INLINE Lanes select(Mask mask, Lanes yes, Lanes no) { return mask.m ? yes.v : no.v; }

#if defined(__AVX2__)

POPTIMAL_INLINE unsigned lane_bits(Mask mask) { return _mm256_movemask_ps((__m256)mask.m); }
POPTIMAL_INLINE Lanes minimum(Lanes a, Lanes b) { return (Floats)_mm256_min_ps(a.v, b.v); }
POPTIMAL_INLINE Lanes maximum(Lanes a, Lanes b) { return (Floats)_mm256_max_ps(a.v, b.v); }
POPTIMAL_INLINE Lanes fused(Lanes a, Lanes b, Lanes c) {
  return (Floats)_mm256_fmadd_ps(a.v, b.v, c.v);
}
POPTIMAL_INLINE Lanes square_root(Lanes x) { return (Floats)_mm256_sqrt_ps(x.v); }
POPTIMAL_INLINE Lanes round_down(Lanes x) { return (Floats)_mm256_floor_ps(x.v); }
POPTIMAL_INLINE Lanes interleave_low(Lanes a, Lanes b) {
  return (Floats)_mm256_unpacklo_ps(a.v, b.v);
}
POPTIMAL_INLINE Lanes interleave_high(Lanes a, Lanes b) {
  return (Floats)_mm256_unpackhi_ps(a.v, b.v);
}
POPTIMAL_INLINE Lanes join(const Quad* q) { return (Floats)_mm256_set_m128(q[1], q[0]); }
POPTIMAL_INLINE void split(Lanes x, Quad* q) {
  q[0] = _mm256_castps256_ps128(x.v);
  q[1] = _mm256_extractf128_ps(x.v, 1);
}

#else

#if defined(__SSE2__)
POPTIMAL_INLINE unsigned lane_bits(Mask mask) { return _mm_movemask_ps((__m128)mask.m); }
POPTIMAL_INLINE Lanes minimum(Lanes a, Lanes b) { return (Floats)_mm_min_ps(a.v, b.v); }
POPTIMAL_INLINE Lanes maximum(Lanes a, Lanes b) { return (Floats)_mm_max_ps(a.v, b.v); }
POPTIMAL_INLINE Lanes fused(Lanes a, Lanes b, Lanes c) { return a * b + c; }
POPTIMAL_INLINE Lanes square_root(Lanes x) { return (Floats)_mm_sqrt_ps(x.v); }
POPTIMAL_INLINE Lanes round_down(Lanes x) {
  const Lanes cut = to_floats(to_integers(x));
  return select(x * x < 1e14f, select(x < cut, cut - 1.f, cut), x);  // larger floats are whole
}
#else
POPTIMAL_INLINE unsigned lane_bits(Mask mask) { return vaddvq_s32(mask.m & Integers{1, 2, 4, 8}); }
POPTIMAL_INLINE Lanes minimum(Lanes a, Lanes b) { return (Floats)vminnmq_f32(a.v, b.v); }
POPTIMAL_INLINE Lanes maximum(Lanes a, Lanes b) { return (Floats)vmaxnmq_f32(a.v, b.v); }
POPTIMAL_INLINE Lanes fused(Lanes a, Lanes b, Lanes c) { return (Floats)vfmaq_f32(c.v, a.v, b.v); }
POPTIMAL_INLINE Lanes square_root(Lanes x) { return (Floats)vsqrtq_f32(x.v); }
POPTIMAL_INLINE Lanes round_down(Lanes x) { return (Floats)vrndmq_f32(x.v); }
#endif
POPTIMAL_INLINE Lanes interleave_low(Lanes a, Lanes b) {
  return Floats{a.v[0], b.v[0], a.v[1], b.v[1]};
}
POPTIMAL_INLINE Lanes interleave_high(Lanes a, Lanes b) {
  return Floats{a.v[2], b.v[2], a.v[3], b.v[3]};
}
POPTIMAL_INLINE Lanes join(const Quad* q) { return q[0]; }
POPTIMAL_INLINE void split(Lanes x, Quad* q) { q[0] = x.v; }

#endif
#endif

POPTIMAL_INLINE Mask operator>(Lanes a, Lanes b) { return b < a; }
POPTIMAL_INLINE Mask operator>=(Lanes a, Lanes b) { return b <= a; }
POPTIMAL_INLINE IntLanes select(Mask mask, IntLanes yes, IntLanes no) {
  return (Integers)select(mask, Lanes((Floats)yes.v), Lanes((Floats)no.v)).v;
}
POPTIMAL_INLINE Lanes fast_divide(Lanes a, Lanes b) { return a / b; }

// 2^whole 2^part, for part in [0, 1). The polynomial is a Chebyshev fit, good to 1.1e-7.
POPTIMAL_INLINE Lanes power_of_two(Lanes whole, Lanes part) {
  Lanes p = fused(part, 1.89375406e-3f, 8.94959042e-3f);
  p = fused(p, part, 5.58603371e-2f);
  p = fused(p, part, 2.40141818e-1f);
  p = fused(p, part, 6.93154490e-1f);
  p = fused(p, part, 9.99999898e-1f);
#if defined(__AVX512F__)
  return (Floats)_mm512_scalef_ps(p.v, whole.v);
#else
  typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
  return (Floats)((Bits)p.v + ((Bits)to_integers(whole) << 23));
#endif
}

POPTIMAL_INLINE Lanes fast_exp2(Lanes x) {
  const Lanes whole = round_down(x);
  return power_of_two(whole, x - whole);
}

// Saturates at e^-86 and e^86. log(2) is split in two so that a large x loses no digits.
POPTIMAL_INLINE Lanes exponential(Lanes x) {
  x = minimum(maximum(x, -86.f), 86.f);
  const Lanes whole = round_down(x * kLog2E);
  return power_of_two(whole, (x - whole * 0.693359375f + whole * 2.12194440e-4f) * kLog2E);
}

// log(x), where `excess` is x - 1 to full precision. x = 2^e (1 + f) with 1 + f within a factor
// of sqrt(2) of 1, and log(1 + f) = 2 atanh(f / (2 + f)).
POPTIMAL_INLINE Lanes logarithm(Lanes x, Lanes excess) {
  const Integers exponent = ((Integers)x.v - 0x3f3504f3) >> 23;
  const Lanes e = to_floats(exponent);
  const Lanes f =
      select(e == 0.f, excess, Lanes((Floats)((Integers)x.v - exponent * (1 << 23))) - 1.f);
  const Lanes s = f / (2.f + f), t = s * s;
  return e * (1.f / kLog2E) + s * (2.f + t * (0.66666685f + t * (0.39988781f + t * 0.29579951f)));
}
POPTIMAL_INLINE Lanes logarithm(Lanes x) { return logarithm(x, x - 1.f); }
POPTIMAL_INLINE Lanes log_one_plus(Lanes x) { return logarithm(1.f + x, x); }

// Denormal numbers take a hundred cycles on some processors, and carry nothing that matters here.
class FlushDenormals {
#if defined(__SSE2__)
 public:
  POPTIMAL_INLINE FlushDenormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
  POPTIMAL_INLINE ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#endif
};

}  // namespace poptimal::POPTIMAL_ISA
