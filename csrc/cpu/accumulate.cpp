// Adds a batch to a Hessian. A task owns a chunk of Gaussians and takes the views in order, so
// nothing is shared between threads.
#include "cpu/sightings.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

void add_diagonal(const Accumulate& p, const Sighting<Lanes>& s, const int* ids) {
  const int size = p.selection.size;
  int local[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) local[lane] = ids[lane] - p.first;
  const Rows rows(static_cast<float*>(p.hessian), size, local);
  Lanes values[kMaxParameters];
  rows.load(0, size, values);
  for_each_diagonal(s, p.selection, [&](int place, Lanes entry) POPTIMAL_LAMBDA {
    values[place] = values[place] + entry;
  });
  rows.store(size, values);
}

// The loops over entries are left to the compiler's vectoriser, so the root is widened first.
void add_square(Structure structure, FlatRoot at, const double* __restrict root,
                double* __restrict out) {
  if (structure == Structure::kBlock2) {
    for (int i = 0; i < at.size; ++i) out[i] += at.entry(root, i, i);
    for (int i = 0; i < at.size / 2; ++i) out[at.size + i] += at.entry(root, 2 * i + 1, 2 * i);
    return;
  }
  for (int i = 0; i < at.size; out += ++i)
    for (int j = 0; j <= i; ++j) out[j] += at.entry(root, i, j);
}

void add_blocks(const Accumulate& p, const Sighting<Lanes>& s, const int* ids, int count) {
  const FlatRoot at{p.selection.size, p.selection.geometry};
  Lanes columns[FlatRoot::kMaxLength];
  flatten_root(s, p.selection, columns);
  float roots[kLanes][FlatRoot::kMaxLength];
  int lanes[kLanes];
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
  Rows(reinterpret_cast<float*>(roots), FlatRoot::kMaxLength, lanes).store(at.length(), columns);
  const size_t width = hessian_width(p.structure, at.size);
  for (int lane = 0; lane < count; ++lane) {
    double root[FlatRoot::kMaxLength];
    std::copy_n(roots[lane], at.length(), root);
    add_square(p.structure, at, root,
               static_cast<double*>(p.hessian) + (ids[lane] - p.first) * width);
  }
}

}  // namespace

void accumulate(const Context& context, const Accumulate& p) {
  parallel_for(context, divide_up(p.rows, kChunk), [&](int chunk) {
    const int first = p.first + chunk * kChunk, end = std::min(first + kChunk, p.first + p.rows);
    for (int view = 0; view < p.count; ++view) {
      for_each_sighting(p, view, first, end,
                        [&](const Sighting<Lanes>& s, const int* ids, int count) {
                          if (p.structure == Structure::kDiagonal)
                            add_diagonal(p, s, ids);
                          else
                            add_blocks(p, s, ids, count);
                        });
    }
  });
}

}  // namespace poptimal::POPTIMAL_ISA
