// Factors a history. For full blocks a lane owns a Gaussian; otherwise a thread takes them in turn.
#include "cpu/items.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

constexpr int kWide = kLanes / 2;
typedef double Doubles __attribute__((vector_size(8 * kWide)));

// So few that their blocks stay in the cache between being sorted and being factored.
constexpr int kBlockChunk = 64;

struct Alone {
  static constexpr int kSize = 1, kColumns = 4, rank = 0;

  POPTIMAL_INLINE void sync() const {}
  template <class D>
  POPTIMAL_INLINE D total(D x) const {
    return x;
  }
  POPTIMAL_INLINE static Doubles root(Doubles x) {
    for (int lane = 0; lane < kWide; ++lane) x[lane] = std::sqrt(x[lane]);
    return x;
  }
};

void factorize_lanes(const Factorize& p, const size_t* rows, bool seen) {
  const int size = p.columns.size, width = triangle(size);
  Doubles block[triangle(kMaxParameters)], quat[4];
  const double* values[kWide];
  float* factors[kWide];
  for (int lane = 0; lane < kWide; ++lane) {
    values[lane] = static_cast<const double*>(p.values) + rows[lane] * width;
    factors[lane] = p.factor + rows[lane] * p.factor_stride;
    for (int i = 0; i < 4; ++i) quat[i][lane] = p.quats[4 * rows[lane] + i];
  }
  for (int i = 0; i < width; ++i) {
    Doubles entries;
    POPTIMAL_UNROLL
    for (int lane = 0; lane < kWide; ++lane) entries[lane] = values[lane][i];
    block[i] = entries;
  }
  const BlockCholesky<Alone, Doubles> cholesky{{}, block, size};
  Doubles scales[kMaxParameters];
  if (p.scales) {
    for (int lane = 0; lane < kWide; ++lane)
      for (int i = 0; i < size; ++i) scales[i][lane] = p.scales_of(rows[lane])[i];
    cholesky.scale(scales);
  }
  const Doubles traces =
      cholesky.run(p.columns, p.change, p.regularization, quat, seen,
                   [&](int place, int parameter, Doubles entries) POPTIMAL_LAMBDA {
                     typedef float Narrow __attribute__((vector_size(4 * kWide)));
                     Narrow narrow = __builtin_convertvector(entries, Narrow);
                     if (p.scales) narrow *= __builtin_convertvector(scales[parameter], Narrow);
                     POPTIMAL_UNROLL
                     for (int lane = 0; lane < kWide; ++lane) factors[lane][place] = narrow[lane];
                   });
  for (int lane = 0; p.traces && lane < kWide; ++lane) p.traces[rows[lane]] = traces[lane];
}

// Those that no view has seen need no factoring, so they are put in vectors of their own.
void factorize_blocks(const Factorize& p, int first, int end) {
  const int size = p.columns.size, count = end - first;
  size_t rows[kBlockChunk];
  int seen = 0, unseen = count;
  for (int i = first; i < end; ++i) {
    const double* block = static_cast<const double*>(p.values) + p.row(i) * triangle(size);
    int k = size;
    while (k > 0 && block[triangle(k) - 1] == 0) --k;
    rows[k > 0 ? seen++ : --unseen] = p.row(i);
  }
  for (int i = count; i % kWide; ++i) rows[i] = rows[count - 1];
  for (int i = 0; i < count; i += kWide) factorize_lanes(p, rows + i, i < seen);
}

}  // namespace

void factorize(const Context& context, const Factorize& p) {
  const bool blocks = p.structure == Structure::kBlock;
  const int chunk = blocks ? kBlockChunk : kChunk;
  parallel_for(context, Stage::kFactorize, divide_up(p.count, chunk), [&](int number) {
    const int first = number * chunk, end = std::min(first + chunk, p.count);
    if (blocks) return factorize_blocks(p, first, end);
    for (int i = first; i < end; ++i) {
      const size_t row = p.row(i);
      factorize_small(Alone{}, p.columns, p.structure, p.values, p.idle, row, p.regularization,
                      p.scales_of(row), p.factor + row * p.factor_stride,
                      p.traces ? p.traces + row : nullptr);
    }
  });
}

void pair_eigenvalues(const Context& context, const PairEigenvalues& p) { run_items(context, p); }

}  // namespace poptimal::POPTIMAL_ISA
