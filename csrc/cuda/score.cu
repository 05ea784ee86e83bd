// Scores a batch. A thread owns a (Gaussian, view) and stores its change; a second kernel adds up
// each view's in a fixed order. No atomics.
//
// A loop over Gaussians would have the compiler hoist so much that the block criteria spill.
#include "cuda/terms.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kSumThreads = 256;

struct ScoreTerms : Score {
  double* terms;  // [splats]
};

template <class Criterion>
__global__ void __launch_bounds__(kThreads) score_kernel(ScoreTerms p) {
  const int gaussians = kThreads / p.count, thread = threadIdx.x;
  const int view = thread % p.count, n = blockIdx.x * gaussians + thread / p.count;
  if (thread >= gaussians * p.count || n >= p.scene.count) return;
  const int slot = p.slot(view, n);
  if (slot < 0) return;
  SplatTerms<float> s;
  FactorRow factor(p, n);
  const float weight = p.weights ? p.weights[n] : 1.f;
  p.terms[slot] = weight > 0.f && load_terms(p, view, n, s)
                      ? double(weight) * Criterion::change(s, p.columns, p.change, factor)
                      : 0.;
}

// A block owns a view. Shared memory holds a sum for each warp.
__global__ void __launch_bounds__(kSumThreads) score_sum_kernel(ScoreTerms p) {
  double* totals = shared_memory<double>();
  const int thread = threadIdx.x, end = p.first_slot[blockIdx.x + 1];
  double total = 0;
  for (int slot = p.first_slot[blockIdx.x] + thread; slot < end; slot += kSumThreads)
    total += p.terms[slot];
  total = warp_sum(total);
  if (thread % kWarp == 0) totals[thread / kWarp] = total;
  __syncthreads();
  if (thread > 0) return;
  for (int warp = 1; warp < kSumThreads / kWarp; ++warp) total += totals[warp];
  p.changes[p.index[blockIdx.x]] = total;
}

}  // namespace

void score(const Context& context, const Score& p, Workspace& workspace) {
  const OnDevice device(context);
  const ScoreTerms parameters{p, workspace.take<double>(p.extent.splats)};
  with_criterion(p.structure, p.layout, [&](auto criterion) {
    launch(context, score_kernel<decltype(criterion)>, divide_up(p.scene.count, kThreads / p.count),
           kThreads, 0, parameters);
  });
  launch(context, score_sum_kernel, p.count, kSumThreads, kWarp * sizeof(double), parameters);
}

}  // namespace poptimal::cuda
