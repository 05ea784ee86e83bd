// Factors a history. A warp owns a Gaussian, and a lane some of its columns. A full block lies in
// shared memory. No atomics.
#include "cuda/items.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kWarps = 8;  // in a block of the kernel that needs no shared memory

struct Warp {
  static constexpr int kSize = kWarp, kColumns = divide_up(kMaxParameters, kWarp);
  int rank;

  __device__ __forceinline__ void sync() const { __syncwarp(); }
  __device__ __forceinline__ double total(double x) const { return warp_sum(x); }
  __device__ __forceinline__ static double root(double x) { return sqrt(x); }
};

__global__ void __launch_bounds__(kWarps* kWarp, 4) factorize_small_kernel(Factorize p) {
  const int i = blockIdx.x * kWarps + threadIdx.x / kWarp;
  if (i >= p.count) return;
  const size_t row = p.row(i);
  factorize_small(Warp{int(threadIdx.x % kWarp)}, p.columns, p.structure, p.values, p.idle, row,
                  p.regularization, p.scales_of(row), p.factor + row * p.factor_stride,
                  p.traces ? p.traces + row : nullptr);
}

__global__ void __launch_bounds__(kWarp) factorize_block_kernel(Factorize p) {
  double* block = shared_memory<double>();
  const int lane = threadIdx.x, width = triangle(p.columns.size);
  const size_t row = p.row(blockIdx.x);
  const double* values = static_cast<const double*>(p.values) + row * width;
  bool seen = false;
  for (int i = lane; i < width; i += kWarp) seen |= (block[i] = values[i]) != 0;
  __syncwarp();
  const float* q = p.quats + 4 * row;
  const double quat[4] = {q[0], q[1], q[2], q[3]};
  float* factor = p.factor + row * p.factor_stride;
  const BlockCholesky<Warp, double> cholesky{{lane}, block, p.columns.size};
  const float* scales = p.scales_of(row);
  if (scales) cholesky.scale(scales);
  const double trace =
      cholesky.run(p.columns, p.change, p.regularization, quat, __ballot_sync(kAllLanes, seen),
                   [&](int place, int parameter, double entry) {
                     factor[place] = float(entry) * (scales ? scales[parameter] : 1.f);
                   });
  if (p.traces && lane == 0) p.traces[row] = trace;
}

}  // namespace

void factorize(const Context& context, const Factorize& p) {
  const OnDevice device(context);
  if (p.structure == Structure::kBlock)
    launch(context, factorize_block_kernel, p.count, kWarp,
           sizeof(double) * triangle(p.columns.size), p);
  else
    launch(context, factorize_small_kernel, divide_up(p.count, kWarps), kWarps * kWarp, 0, p);
}

void pair_eigenvalues(const Context& context, const PairEigenvalues& p) {
  const OnDevice device(context);
  launch_items(context, item_kernel<PairEigenvalues>, p.count, p);
}

}  // namespace poptimal::cuda
