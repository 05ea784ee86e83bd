// Feeds the chain rule: packs the Gaussians that a view blends into lanes.
#pragma once

#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {

// terms.cpp
void load_jacobian(const Batch& batch, int view, const int* ids, Jacobian<Lanes>& b);
void load_sums(const SummedBatch& p, int view, bool gradient, const int* slots,
               SplatTerms<Lanes>& s);

// Calls visit(terms, ids, count) for the Gaussians in [first, end) that the view blends, less
// those with a weight of 0 if there are `weights`. It will read their rows of `table`,
// which starts at `first`, if that has a width.
template <class Visit>
POPTIMAL_INLINE void for_each_blended(const SummedBatch& p, bool gradient, const float* weights,
                                      const float* table, int width, int view, int first, int end,
                                      Visit visit) {
  const float* sums = p.sums_of(view);
  const int last = p.first_slot[view + 1] - 1;
  const auto blended = [&](int gaussian, int slot) {
    prefetch_row(sums, std::min(slot + 2 * kMaskBits, last), p.stride);
    if ((weights && !(weights[gaussian] > 0.f)) || !(sums[size_t(slot) * p.stride] > 0.f))
      return false;
    prefetch_row(table, gaussian - first, width);
    return true;
  };
  for_each_vector(p, view, first, end, blended, [&](const int* ids, const int* slots, int count) {
    SplatTerms<Lanes> terms;
    load_jacobian(p, view, ids, terms.b);
    load_sums(p, view, gradient, slots, terms);
    visit(terms, ids, count);
  });
}

// The `factor` of math/factor.h, for a vector of Gaussians.
class FactorRows {
 public:
  FactorRows(const CovarianceFactor& covariance, const int* ids)
      : rows_(covariance.factor, covariance.factor_stride, ids) {}

  const Lanes* operator()(int offset, int count) {
    rows_.load(offset, count, buffer_);
    return buffer_;
  }

 private:
  Rows<const float> rows_;
  Lanes buffer_[kMaxFactorRead];
};

}  // namespace poptimal::POPTIMAL_ISA
