// Scores a batch. A task owns fixed chunks of Gaussians and one partial sum for each view, so the
// result does not depend on the threads.
#include "cpu/terms.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

template <class Criterion>
double score_chunk(const Score& p, int view, int first, int end) {
  double total = 0;
  const int width = p.factor_stride <= kMaxFactorRead ? p.factor_stride : 0;
  for_each_blended(p, false, p.weights, p.factor + size_t(first) * width, width, view, first, end,
                   [&](const SplatTerms<Lanes>& s, const int* ids, int count) {
                     FactorRows factor(p, ids);
                     const Lanes change = Criterion::change(s, p.columns, p.change, factor);
                     for (int lane = 0; lane < count; ++lane)
                       total += change.v[lane] * (p.weights ? double(p.weights[ids[lane]]) : 1.);
                   });
  return total;
}

}  // namespace

void score(const Context& context, const Score& p, Workspace& workspace) {
  const auto chunk_score = with_criterion(
      p.structure, p.layout, [](auto criterion) { return &score_chunk<decltype(criterion)>; });
  const int chunks = divide_up(p.scene.count, kChunk), parts = std::min(chunks, kScoreParts);
  double* partials = workspace.take<double>(parts * p.count);
  parallel_for(context, Stage::kChainRule, parts, [&](int part) {
    double* totals = partials + part * p.count;
    std::fill_n(totals, p.count, 0.);
    for (int chunk = part; chunk < chunks; chunk += parts) {
      const int first = chunk * kChunk, end = std::min(first + kChunk, p.scene.count);
      for (int view = 0; view < p.count; ++view) totals[view] += chunk_score(p, view, first, end);
    }
  });
  for (int view = 0; view < p.count; ++view) {
    double total = 0;
    for (int part = 0; part < parts; ++part) total += partials[part * p.count + view];
    p.changes[p.index[view]] = total;
  }
}

}  // namespace poptimal::POPTIMAL_ISA
