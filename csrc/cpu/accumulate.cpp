// Adds a batch to a Hessian or a gradient. A task owns a chunk of Gaussians and takes the views in
// order, so nothing is shared between threads.
#include "cpu/terms.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

template <bool Gradient>
void add_vector(const Accumulate& p, int view, const SplatTerms<Lanes>& s, const int* ids, int) {
  const int size = p.columns.size;
  int local[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) local[lane] = ids[lane] - p.first;
  const Rows rows(static_cast<float*>(p.values), size, local);
  Lanes values[kMaxParameters], center[2];
  rows.load(0, size, values);
  to_parameters<Gradient>(s, p.columns, center, [&](int place, Lanes entry) POPTIMAL_LAMBDA {
    values[place] = values[place] + entry;
  });
  rows.store(size, values);
  if (!p.centers) return;
  for (int i = 0; i < 2; ++i) center[i] = center[i] * p.center_scale[i];
  Rows(p.centers_of(view), p.center_stride, ids).store(2, center);
}

// The loops over entries are left to the compiler's vectoriser, so the root is widened first.
template <class Flat>
void add_square(Structure structure, Flat at, const double* __restrict root,
                double* __restrict out) {
  if (structure == Structure::kBlock2) {
    for (int i = 0; i < at.size; ++i) out[i] += at.entry(root, i, i);
    for (int i = 0; i < at.size / 2; ++i) out[at.size + i] += at.entry(root, 2 * i + 1, 2 * i);
    return;
  }
  for (int i = 0; i < at.size; out += ++i)
    for (int j = 0; j <= i; ++j) out[j] += at.entry(root, i, j);
}

template <class Flat>
void add_blocks(const Accumulate& p, int, const SplatTerms<Lanes>& s, const int* ids, int count) {
  const Flat at{p.columns.size, p.columns.geometry};
  Lanes flat[Flat::kMaxLength];
  at.fill(s, p.columns, flat);
  float roots[kLanes][Flat::kMaxLength];
  int lanes[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  Rows(reinterpret_cast<float*>(roots), Flat::kMaxLength, lanes).store(at.length(), flat);
  const size_t width = stored_width(p.structure, at.size);
  for (int lane = 0; lane < count; ++lane) {
    double root[Flat::kMaxLength];
    std::copy_n(roots[lane], at.length(), root);
    add_square(p.structure, at, root,
               static_cast<double*>(p.values) + (ids[lane] - p.first) * width);
  }
}

}  // namespace

void accumulate(const Context& context, const Accumulate& p) {
  const bool gradient = p.structure == Structure::kGradient;
  const auto add = gradient                              ? add_vector<true>
                   : p.structure == Structure::kDiagonal ? add_vector<false>
                   : has_depth_rows(p.layout)            ? add_blocks<FlatRoot<kRows + 1>>
                                                         : add_blocks<FlatRoot<kRows>>;
  const int width = gradient || p.structure == Structure::kDiagonal ? p.columns.size : 0;
  parallel_for(context, Stage::kChainRule, divide_up(p.rows, kChunk), [&](int chunk) {
    const int first = p.first + chunk * kChunk, end = std::min(first + kChunk, p.first + p.rows);
    const float* rows = static_cast<float*>(p.values) + size_t(first - p.first) * width;
    for (int view = 0; view < p.count; ++view) {
      for_each_blended(p, gradient, nullptr, rows, width, view, first, end,
                       [&](const SplatTerms<Lanes>& s, const int* ids, int count) {
                         add(p, view, s, ids, count);
                       });
    }
  });
}

}  // namespace poptimal::POPTIMAL_ISA
