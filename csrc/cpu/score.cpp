// Scores a batch. A task owns fixed chunks of Gaussians and one partial sum for each view, so the
// result does not depend on the threads.
#include "cpu/sightings.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

template <Structure S>
double score_chunk(const Score& p, int view, int first, int end) {
  double total = 0;
  for_each_sighting(p, view, first, end, [&](const Sighting<Lanes>& s, const int* ids, int count) {
    const Rows rows(p.prior, p.prior_stride, ids);
    Lanes buffer[kMaxPriorRead];
    const auto prior = [&](int offset, int length) -> const Lanes* {
      rows.load(offset, length, buffer);
      return buffer;
    };
    const Lanes change = view_change<S>(s, p.selection, p.change, prior);
    for (int lane = 0; lane < count; ++lane) total += change.v[lane];
  });
  return total;
}

}  // namespace

void score(const Context& context, const Score& p, Workspace& workspace) {
  const auto chunk_score = p.structure == Structure::kDiagonal ? score_chunk<Structure::kDiagonal>
                           : p.structure == Structure::kBlock2 ? score_chunk<Structure::kBlock2>
                                                               : score_chunk<Structure::kBlock>;
  const int chunks = divide_up(p.scene.count, kChunk), parts = std::min(chunks, kScoreParts);
  double* partials = workspace.take<double>(parts * p.count);
  parallel_for(context, parts, [&](int part) {
    double* totals = partials + part * p.count;
    std::fill_n(totals, p.count, 0.);
    for (int chunk = part; chunk < chunks; chunk += parts) {
      const int first = chunk * kChunk, end = std::min(first + kChunk, p.scene.count);
      for (int view = 0; view < p.count; ++view) totals[view] += chunk_score(p, view, first, end);
    }
  });
  for (int view = 0; view < p.count; ++view) {
    p.changes[view] = 0;
    for (int part = 0; part < parts; ++part) p.changes[view] += partials[part * p.count + view];
  }
}

}  // namespace poptimal::POPTIMAL_ISA
