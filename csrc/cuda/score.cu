// Scores a batch. A thread keeps to one view and strides over the Gaussians, adding their changes
// in float64. Shared memory holds one sum for each thread. No atomics: the blocks' sums are added
// in a fixed order by a second kernel.
#include <algorithm>

#include "cuda/sightings.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 128;

struct ScoreParts : Score {
  double* partials;  // [views, parts]
  int parts;
};

template <class Criterion>
__global__ void __launch_bounds__(kThreads) score_kernel(ScoreParts p) {
  double* totals = shared_memory<double>();
  const int thread = threadIdx.x, view = thread % p.count, gaussians = kThreads / p.count;
  double total = 0;
  if (thread < gaussians * p.count) {
    for (int n = blockIdx.x * gaussians + thread / p.count; n < p.scene.count;
         n += p.parts * gaussians) {
      Sighting<float> s;
      const double weight = p.weights ? p.weights[n] : 1.f;
      if (weight == 0 || !load_sighting(p, view, n, s)) continue;
      PriorRow prior(p, n);
      total += weight * Criterion::change(s, p.selection, p.change, prior);
    }
  }
  totals[thread] = total;
  __syncthreads();
  if (thread >= p.count) return;
  for (int i = 1; i < gaussians; ++i) total += totals[i * p.count + view];
  p.partials[view * p.parts + blockIdx.x] = total;
}

// A warp owns a view.
__global__ void __launch_bounds__(kWarp) sum_parts_kernel(ScoreParts p) {
  double total = 0;
  for (int part = threadIdx.x; part < p.parts; part += kWarp)
    total += p.partials[blockIdx.x * p.parts + part];
  total = warp_sum(total);
  if (threadIdx.x == 0) p.changes[p.index[blockIdx.x]] = total;
}

}  // namespace

void score(const Context& context, const Score& p, Workspace& workspace) {
  const OnDevice device(context);
  const int parts = std::min(divide_up(p.scene.count, kThreads / p.count), kScoreParts);
  const ScoreParts parameters{p, workspace.take<double>(p.count * parts), parts};
  with_criterion(p.structure, p.layout, [&](auto criterion) {
    launch(context, score_kernel<decltype(criterion)>, parts, kThreads, kThreads * sizeof(double),
           parameters);
  });
  launch(context, sum_parts_kernel, p.count, kWarp, 0, parameters);
}

}  // namespace poptimal::cuda
