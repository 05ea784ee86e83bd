// Feeds the lift: packs the Gaussians that a view blends into lanes.
#pragma once

#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {

// sightings.cpp
void load_jacobian(const Batch& batch, int view, const int* ids, Jacobian<Lanes>& b);
void load_sums(const Lifting& p, bool gradient, const int* slots, Sighting<Lanes>& s);

// Calls visit(sighting, ids, count) for the Gaussians in [first, end) that the view blends, less
// those with a weight of 0 if there are `weights`. It will read their rows of `table`,
// which starts at `first`, if that has a width.
template <class Visit>
POPTIMAL_INLINE void for_each_sighting(const Lifting& p, bool gradient, const float* weights,
                                       const float* table, int width, int view, int first, int end,
                                       Visit visit) {
  const auto blended = [&](int gaussian, int slot) {
    prefetch_row(p.sums, std::min(slot + 2 * kWordBits, p.extent.splats - 1), p.stride);
    if ((weights && !(weights[gaussian] > 0.f)) || !(p.sums[size_t(slot) * p.stride] > 0.f))
      return false;
    prefetch_row(table, gaussian - first, width);
    return true;
  };
  for_each_vector(p, view, first, end, blended, [&](const int* ids, const int* slots, int count) {
    Sighting<Lanes> sighting;
    load_jacobian(p, view, ids, sighting.b);
    load_sums(p, gradient, slots, sighting);
    visit(sighting, ids, count);
  });
}

// The `prior` of math/prior.h, for a vector of Gaussians.
class PriorRows {
 public:
  PriorRows(const History& history, const int* ids)
      : rows_(history.prior, history.prior_stride, ids) {}

  const Lanes* operator()(int offset, int count) {
    rows_.load(offset, count, buffer_);
    return buffer_;
  }

 private:
  Rows<const float> rows_;
  Lanes buffer_[kMaxPriorRead];
};

}  // namespace poptimal::POPTIMAL_ISA
