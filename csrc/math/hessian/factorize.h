// From a Gaussian's stored Hessian to its row of the factor (math/factor.h), in float64.
//
// A Group is what works on one row together: a warp, or one thread. It has kSize members, of which
// this is number `rank`, and each takes kColumns columns of a block at a time. D is double, or a
// vector with a Gaussian in each lane.
#pragma once

#include "math/hessian/factor.h"

namespace poptimal {

// Blocks are squares of float32 roots, so this share of their entries is rounding.
constexpr double kRounding = 1e-14;

POPTIMAL_INLINE constexpr int triangle(int row) { return row * (row + 1) / 2; }

// The eigenvalues of a 2 x 2 block, by one Jacobi rotation: the smaller of the two, so that a
// diagonal pair keeps its order.
struct PairSpectrum {
  double values[2], tangent = 0;

  POPTIMAL_INLINE PairSpectrum(double first, double second, double joint) {
    if (joint != 0) {
      const double gap = 0.5 * (first - second);
      tangent = joint / (gap + copysign(sqrt(gap * gap + joint * joint), gap));
    }
    const double a = first + tangent * joint, b = second - tangent * joint;
    values[0] = a > kRounding * first ? a : 0;
    values[1] = b > kRounding * second ? b : 0;
  }

  // Of the pair that starts at parameter i of a stored row. `scales` may be null.
  POPTIMAL_INLINE static PairSpectrum at(const double* entries, int size, int i,
                                         const float* scales) {
    const bool whole = i + 1 < size;
    const double a = scales ? scales[i] : 1, b = scales && whole ? scales[i + 1] : 1;
    return {entries[i] * (a * a), whole ? entries[i + 1] * (b * b) : 0,
            whole ? entries[size + i / 2] * (a * b) : 0};
  }
};

// The eigenvalues of block2's rows. An item is a pair, whose larger one comes first.
struct PairEigenvalues {
  int64_t count;
  const double* values;  // [rows, stored_width]
  double* eigenvalues;   // [rows, size]
  int size;

  POPTIMAL_INLINE void operator()(int64_t item) const {
    const int pairs = divide_up(size, 2), i = item % pairs * 2;
    const int64_t row = item / pairs;
    const PairSpectrum pair =
        PairSpectrum::at(values + row * stored_width(Structure::kBlock2, size), size, i, nullptr);
    eigenvalues[row * size + i] = fmax(pair.values[0], pair.values[1]);
    if (i + 1 < size) eigenvalues[row * size + i + 1] = fmin(pair.values[0], pair.values[1]);
  }
};

POPTIMAL_INLINE void factorize_pair(const PairSpectrum& pair, double lambda, float* variances,
                                    float* rotation) {
  const double tangent = pair.tangent;
  variances[0] = 1.f / float(pair.values[0] + lambda);
  variances[1] = 1.f / float(pair.values[1] + lambda);
  if (!rotation) return;
  const double cosine = 1 / sqrt(1 + tangent * tangent);
  rotation[0] = cosine;
  rotation[1] = cosine * tangent;
}

// For the diagonal and for block2. `scales` and `trace`, for tr(Sigma), may be null. A diagonal's
// rows go on for `idle` parameters after the columns, which have a scale of 0 and a variance of 1.
template <class Group>
POPTIMAL_INLINE void factorize_small(const Group& group, const Columns& columns,
                                     Structure structure, const void* values, int idle, size_t row,
                                     double lambda, const float* scales, float* factor,
                                     double* trace) {
  const int size = columns.size;
  if (structure == Structure::kDiagonal) {
    const float* entries = static_cast<const float*>(values) + row * (size + idle);
    for (int i = group.rank; i < size; i += Group::kSize) {
      const float entry = scales ? minimum(entries[i] * scales[i] * scales[i], 1e30f) : entries[i];
      factor[i] = 1.f / (entry + float(lambda));
    }
  } else {
    const double* entries =
        static_cast<const double*>(values) + row * stored_width(structure, size);
    float* rotations = factor + 2 * divide_up(size, 2);
    for (int i = 2 * group.rank; i < size; i += 2 * Group::kSize)
      factorize_pair(PairSpectrum::at(entries, size, i, scales), lambda, factor + i,
                     i < columns.geometry ? rotations + i : nullptr);
  }
  float* tail = factor + factor_width(structure, Change::kTraceFall, columns);
  for (int i = group.rank; scales && i < size; i += Group::kSize) tail[i] = scales[i];
  if (!trace) return;
  group.sync();
  double sum = 0;
  for (int i = group.rank; i < size; i += Group::kSize) sum += factor[i];
  sum = group.total(sum);
  if (group.rank == 0) *trace = sum + idle;
}

// A block's lower triangle, row by row, which is turned in place into Q's.
template <class Group, class D>
struct BlockCholesky {
  static constexpr int kSpan = Group::kSize * Group::kColumns;

  Group group;
  D* m;
  int size;

  POPTIMAL_INLINE D& at(int row, int column) const { return m[triangle(row) + column]; }

  // From H to S H S, for the diagonal of S.
  template <class T>
  POPTIMAL_INLINE void scale(const T* scales) const {
    for (int i = 0; i < size; ++i)
      for (int j = group.rank; j <= i; j += Group::kSize)
        at(i, j) = at(i, j) * scales[i] * scales[j];
    group.sync();
  }

  // Pins down the quaternion's length, and returns the information added. No view bears on that
  // length, so no gain changes. But left at 1 / lambda, its variance would magnify a candidate's
  // float32 rounding into a fall in the trace.
  POPTIMAL_INLINE D stiffen(int first, const D* quat) const {
    D trace{}, along{}, square{};
    POPTIMAL_UNROLL
    for (int i = 0; i < 4; ++i) {
      trace += at(first + i, first + i);
      square += quat[i] * quat[i];
      POPTIMAL_UNROLL
      for (int j = 0; j < 4; ++j)
        if (j <= i) along += (j < i ? 2. : 1.) * quat[i] * quat[j] * at(first + i, first + j);
    }
    // If training has turned the Gaussian since, the history does bear on its present length.
    const D stiffness = along <= 100 * kRounding * trace * square ? trace : D{};
    group.sync();
    if (group.rank == 0) {
      const D scale = stiffness / square;
      POPTIMAL_UNROLL
      for (int i = 0; i < 4; ++i) {
        POPTIMAL_UNROLL
        for (int j = 0; j < 4; ++j)
          if (j <= i) at(first + i, first + j) += scale * quat[i] * quat[j];
      }
    }
    group.sync();
    return stiffness;
  }

  // This member's columns from `base` on, held to at most `last`.
  POPTIMAL_INLINE void own_columns(int base, int last, int* j) const {
    POPTIMAL_UNROLL
    for (int c = 0; c < Group::kColumns; ++c) {
      const int column = base + c * Group::kSize + group.rank;
      j[c] = column < last ? column : last;
    }
  }
  POPTIMAL_INLINE void store(int row, int base, int last, const D* sums, D scale) const {
    group.sync();
    POPTIMAL_UNROLL
    for (int c = 0; c < Group::kColumns; ++c) {
      const int column = base + c * Group::kSize + group.rank;
      if (column <= last) at(row, column) = sums[c] * scale;
    }
    group.sync();
  }

  // Cholesky from the last row up: W with W^T W = H + lambda I. The diagonal is left inverted.
  POPTIMAL_INLINE void decompose(double lambda, bool seen) const {
    for (int i = size - 1; i >= 0; --i) {
      D pivot = at(i, i) * (1 + kRounding);
      for (int k = i + 1; seen && k < size; ++k) pivot -= at(k, i) * at(k, i);
      const D inverse = 1. / Group::root((pivot > 0. ? pivot : D{}) + lambda);
      for (int base = 0; seen && base < i; base += kSpan) {
        int j[Group::kColumns];
        D sums[Group::kColumns];
        own_columns(base, i - 1, j);
        POPTIMAL_UNROLL
        for (int c = 0; c < Group::kColumns; ++c) sums[c] = at(i, j[c]);
        const D* row = &at(i, 0);
        for (int k = i + 1; k < size; ++k) {
          row += k;
          POPTIMAL_UNROLL
          for (int c = 0; c < Group::kColumns; ++c) sums[c] -= row[i] * row[j[c]];
        }
        store(i, base, i - 1, sums, inverse);
      }
      group.sync();
      if (group.rank == 0) at(i, i) = inverse;
    }
    group.sync();
  }

  // Q = W^-1, so Q Q^T = Sigma.
  POPTIMAL_INLINE void invert() const {
    for (int i = 1; i < size; ++i) {
      const D* own = &at(i, 0);
      for (int base = 0; base < i; base += kSpan) {
        int j[Group::kColumns], k = base;
        D sums[Group::kColumns] = {};
        own_columns(base, i - 1, j);
        const D* row = &at(k, 0);
        for (; k < i && k < base + kSpan; row += ++k) {
          POPTIMAL_UNROLL
          for (int c = 0; c < Group::kColumns; ++c)
            if (j[c] <= k) sums[c] += own[k] * row[j[c]];
        }
        for (; k < i; row += ++k) {
          POPTIMAL_UNROLL
          for (int c = 0; c < Group::kColumns; ++c) sums[c] += own[k] * row[j[c]];
        }
        store(i, base, i - 1, sums, -own[i]);
      }
    }
  }

  // Calls write(place, parameter, entry) for all of Q Q^T.
  template <class Write>
  POPTIMAL_INLINE void square(bool seen, Write write) const {
    for (int i = 0; i < size; ++i) {
      for (int base = 0; base <= i; base += kSpan) {
        int j[Group::kColumns], k = seen ? 0 : base;
        D sums[Group::kColumns] = {};
        own_columns(base, i, j);
        for (; k < base; ++k) {
          POPTIMAL_UNROLL
          for (int c = 0; c < Group::kColumns; ++c) sums[c] += at(i, k) * at(j[c], k);
        }
        POPTIMAL_UNROLL
        for (int c = 0; c < Group::kColumns; ++c) {
          if (j[c] != base + c * Group::kSize + group.rank) continue;
          for (k = base; k <= j[c]; ++k) sums[c] += at(i, k) * at(j[c], k);
          write(i * size + j[c], j[c], sums[c]);
          write(j[c] * size + i, i, sums[c]);
        }
      }
    }
  }

  // Calls write(place, parameter, entry) for this member's share of the factor, where an entry
  // multiplies that parameter's column of a root, and returns tr(Sigma). A block that is not `seen`
  // must be zero.
  template <class Write>
  POPTIMAL_INLINE D run(const Columns& columns, Change change, double lambda, const D* quat,
                        bool seen, Write write) const {
    const int first_quat = columns.place[kQuat];
    const D stiffness = first_quat >= 0 ? stiffen(first_quat, quat) : D{};
    decompose(lambda, seen);
    if (seen) invert();
    D trace{};
    int offset = 0;
    for (int j = 0; j < size; ++j) {
      const int first = first_factor_row(columns, j);
      for (int i = first + group.rank; i < size; i += Group::kSize) {
        const D entry = i >= j ? at(i, j) : D{};
        trace += entry * entry;
        write(offset + i - first, i, entry);
      }
      offset += size - first;
    }
    if (is_fall(change))
      square(seen, [&](int place, int parameter, D entry)
                       POPTIMAL_LAMBDA { write(offset + place, parameter, entry); });
    return group.total(trace) + (1 / lambda - 1. / (lambda + stiffness));
  }
};

}  // namespace poptimal
