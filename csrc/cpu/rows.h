// Moves data between rows in memory, one for each lane, and vectors, one for each column.
// Transposing four columns at a time costs a tenth of what gathering them does.
#pragma once

#include "cpu/lanes.h"

namespace poptimal::POPTIMAL_ISA {

POPTIMAL_INLINE Quad load_quad(const float* at) {
  Quad q;
  std::memcpy(&q, at, sizeof q);
  return q;
}
POPTIMAL_INLINE void store_quad(float* at, Quad q) { std::memcpy(at, &q, sizeof q); }

// A 4 x 4 transpose within each group of four lanes.
POPTIMAL_INLINE void transpose_quads(const Lanes* in, Lanes* out) {
  const Lanes a = interleave_low(in[0], in[2]), b = interleave_high(in[0], in[2]);
  const Lanes c = interleave_low(in[1], in[3]), d = interleave_high(in[1], in[3]);
  out[0] = interleave_low(a, c);
  out[1] = interleave_high(a, c);
  out[2] = interleave_low(b, d);
  out[3] = interleave_high(b, d);
}

// Rows ids[0..kLanes) of a table. T is float or const float.
template <class T>
class Rows {
 public:
  POPTIMAL_INLINE Rows(T* table, size_t stride, const int* ids) {
    POPTIMAL_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) row_[lane] = table + ids[lane] * stride;
  }

  // The last group of four overlaps the one before it, so nothing outside the columns is touched.
  POPTIMAL_INLINE void load(int offset, int count, Lanes* columns) const {
    if (count < 4) {
      for (int i = 0; i < count; ++i) {
        Floats column;
        POPTIMAL_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) column[lane] = row_[lane][offset + i];
        columns[i] = column;
      }
      return;
    }
    for (int i = 0; i < count; i += 4) {
      const int first = i + 4 <= count ? i : count - 4;
      Lanes in[4];
      POPTIMAL_UNROLL
      for (int r = 0; r < 4; ++r) {
        Quad quads[kQuads];
        POPTIMAL_UNROLL
        for (int q = 0; q < kQuads; ++q) quads[q] = load_quad(row_[4 * q + r] + offset + first);
        in[r] = join(quads);
      }
      transpose_quads(in, columns + first);
    }
  }

  // Lanes that share a row must hold the same values.
  POPTIMAL_INLINE void store(int count, const Lanes* columns) const {
    if (count < 4) {
      for (int i = 0; i < count; ++i)
        for (int lane = 0; lane < kLanes; ++lane) row_[lane][i] = columns[i].v[lane];
      return;
    }
    for (int i = 0; i < count; i += 4) {
      const int first = i + 4 <= count ? i : count - 4;
      Lanes out[4];
      transpose_quads(columns + first, out);
      POPTIMAL_UNROLL
      for (int r = 0; r < 4; ++r) {
        Quad quads[kQuads];
        split(out[r], quads);
        POPTIMAL_UNROLL
        for (int q = 0; q < kQuads; ++q) store_quad(row_[4 * q + r] + first, quads[q]);
      }
    }
  }

 private:
  T* row_[kLanes];
};

// The sums over the lanes of four vectors.
POPTIMAL_INLINE Quad lane_totals(Lanes a, Lanes b, Lanes c, Lanes d) {
  const Lanes even = interleave_low(a, c) + interleave_high(a, c);
  const Lanes odd = interleave_low(b, d) + interleave_high(b, d);
  Quad quads[kQuads];
  split(interleave_low(even, odd) + interleave_high(even, odd), quads);
  POPTIMAL_UNROLL
  for (int q = 1; q < kQuads; ++q) quads[0] += quads[q];
  return quads[0];
}

// Fills a list of ids up to a whole number of vectors, by repeating the last.
POPTIMAL_INLINE void pad_ids(int* ids, int count) {
  for (int i = count; i % kLanes; ++i) ids[i] = ids[count - 1];
}

}  // namespace poptimal::POPTIMAL_ISA
