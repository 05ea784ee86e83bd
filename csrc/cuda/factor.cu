// Factors a history. A warp owns a Gaussian, and a lane some of its columns. A full block lies in
// shared memory. No atomics.
#include "cuda/stages.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kWarps = 8;  // in a block of the kernel that needs no shared memory

struct Warp {
  static constexpr int kSize = kWarp, kColumns = divide_up(kMaxParameters, kWarp);
  int rank;

  __device__ __forceinline__ void meet() const { __syncwarp(); }
  __device__ __forceinline__ double total(double x) const { return warp_sum(x); }
  __device__ __forceinline__ static double root(double x) { return sqrt(x); }
};

__global__ void __launch_bounds__(kWarps* kWarp) factor_small_kernel(Factor p) {
  const int i = blockIdx.x * kWarps + threadIdx.x / kWarp;
  if (i >= p.count) return;
  const size_t row = p.row(i);
  factor_small(Warp{int(threadIdx.x % kWarp)}, p.selection, p.structure, p.values, row,
               p.regularization, p.prior + row * p.prior_stride,
               p.traces ? p.traces + row : nullptr);
}

__global__ void __launch_bounds__(kWarp) factor_block_kernel(Factor p) {
  double* block = shared_memory<double>();
  const int lane = threadIdx.x, width = triangle(p.selection.size);
  const size_t row = p.row(blockIdx.x);
  const double* values = static_cast<const double*>(p.values) + row * width;
  bool seen = false;
  for (int i = lane; i < width; i += kWarp) seen |= (block[i] = values[i]) != 0;
  __syncwarp();
  const float* q = p.quats + 4 * row;
  const double quat[4] = {q[0], q[1], q[2], q[3]};
  float* prior = p.prior + row * p.prior_stride;
  const double trace = BlockFactor<Warp, double>{{lane}, block, p.selection.size}.run(
      p.selection, p.change, p.regularization, quat, __ballot_sync(kAllLanes, seen),
      [&](int place, double entry) { prior[place] = entry; });
  if (p.traces && lane == 0) p.traces[row] = trace;
}

}  // namespace

void factor(const Context& context, const Factor& p) {
  const OnDevice device(context);
  if (p.structure == Structure::kBlock)
    launch(context, factor_block_kernel, p.count, kWarp,
           sizeof(double) * triangle(p.selection.size), p);
  else
    launch(context, factor_small_kernel, divide_up(p.count, kWarps), kWarps * kWarp, 0, p);
}

}  // namespace poptimal::cuda
