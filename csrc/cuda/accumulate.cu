// Adds a batch to a Hessian. A block owns a few Gaussians in all of the batch's views. No atomics.
//   1. A thread owns a (Gaussian, view), and leaves its diagonal or its root in shared memory.
//   2. A thread owns an entry of the Hessian and sums it over the views, so its writes coalesce.
#include <type_traits>

#include "cuda/sightings.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 128;

// How a block divides its shared memory: a row of floats for each (Gaussian, view), then a flag
// for each. A root is four times the size of a diagonal, so fewer fit.
template <bool Diagonal>
struct Staging {
  static constexpr int kItems = Diagonal ? kThreads : kWarp;
  int gaussians, stride;

  POPTIMAL_INLINE explicit Staging(const Accumulate& p)
      : gaussians(kItems / p.count),
        stride((Diagonal ? p.selection.size
                         : FlatRoot{p.selection.size, p.selection.geometry}.length()) |
               1) {}
  size_t bytes() const { return sizeof(float) * kItems * (stride + 1); }
};

// The row and the column of a stored entry, with column <= row.
__device__ __forceinline__ void locate(Structure structure, int size, int entry, int& row,
                                       int& column) {
  if (structure == Structure::kBlock2) {
    column = entry < size ? entry : 2 * (entry - size);
    row = entry < size ? entry : column + 1;
  } else {
    row = int(0.5f * (square_root(8.f * entry + 2.f) - 1.f));
    column = entry - row * (row + 1) / 2;
  }
}

template <bool Diagonal>
__global__ void __launch_bounds__(kThreads) accumulate_kernel(Accumulate p) {
  const Staging<Diagonal> staging(p);
  float* staged = shared_memory<float>();
  float* blended = staged + staging.kItems * staging.stride;
  const int item = threadIdx.x, first = blockIdx.x * staging.gaussians;
  const int gaussians = min(staging.gaussians, p.rows - first);
  if (item < gaussians * p.count) {
    float* out = staged + item * staging.stride;
    Sighting<float> s;
    const bool seen = load_sighting(p, item % p.count, p.first + first + item / p.count, s);
    blended[item] = seen;
    if (seen) {
      if constexpr (Diagonal)
        for_each_diagonal(s, p.selection, [&](int place, float entry) { out[place] = entry; });
      else
        flatten_root(s, p.selection, out);
    }
  }
  __syncthreads();

  using Value = std::conditional_t<Diagonal, float, double>;
  const int width = hessian_width(p.structure, p.selection.size);
  const FlatRoot root{p.selection.size, p.selection.geometry};
  Value* hessian = static_cast<Value*>(p.hessian) + size_t(first) * width;
  for (int i = threadIdx.x; i < gaussians * width; i += kThreads) {
    const int gaussian = i / width, entry = i % width;
    int row = 0, column = 0;
    if (!Diagonal) locate(p.structure, root.size, entry, row, column);
    Value sum = 0;
    for (int at = gaussian * p.count; at < (gaussian + 1) * p.count; ++at) {
      if (blended[at] == 0.f) continue;
      const float* values = staged + at * staging.stride;
      if constexpr (Diagonal)
        sum += values[entry];
      else
        sum += root.entry(values, row, column);
    }
    if (sum != 0) hessian[i] += sum;
  }
}

template <bool Diagonal>
void launch_accumulate(const Context& context, const Accumulate& p) {
  const Staging<Diagonal> staging(p);
  launch(context, accumulate_kernel<Diagonal>, divide_up(p.rows, staging.gaussians), kThreads,
         staging.bytes(), p);
}

}  // namespace

void accumulate(const Context& context, const Accumulate& p) {
  const OnDevice device(context);
  if (p.structure == Structure::kDiagonal)
    launch_accumulate<true>(context, p);
  else
    launch_accumulate<false>(context, p);
}

}  // namespace poptimal::cuda
