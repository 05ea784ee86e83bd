// Adds a batch to a Hessian or a gradient. A block owns a few Gaussians in all of the batch's
// views. No atomics.
//   1. A thread owns a (Gaussian, view), and leaves its vector or its root in shared memory.
//   2. A thread owns a stored entry and sums it over the views, so its writes coalesce.
#include "cuda/terms.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 128;

// A diagonal or a gradient.
template <bool Gradient>
struct VectorRule {
  using Value = float;
  static constexpr bool kGradient = Gradient;
  static constexpr int kItems = kThreads;

  POPTIMAL_INLINE static int length(const Accumulate& p) { return p.columns.size; }
  __device__ __forceinline__ static void stage(const Accumulate& p, int view, int n,
                                               const SplatTerms<float>& s, float* out) {
    float center[2];
    to_parameters<Gradient>(s, p.columns, center,
                            [&](int place, float entry) { out[place] = entry; });
    if (!p.centers) return;
    float* to = p.centers_of(view) + size_t(n) * p.center_stride;
    to[0] = center[0] * p.center_scale[0];
    to[1] = center[1] * p.center_scale[1];
  }

  int entry;
  __device__ __forceinline__ VectorRule(const Accumulate&, int entry) : entry(entry) {}
  __device__ __forceinline__ float read(const float* staged) const { return staged[entry]; }
};

template <int Rows>
struct BlockRule {
  using Value = double;
  static constexpr bool kGradient = false;
  static constexpr int kItems = kWarp;  // a root is four times the size of a vector

  POPTIMAL_INLINE static FlatRoot<Rows> flat(const Accumulate& p) {
    return {p.columns.size, p.columns.geometry};
  }
  POPTIMAL_INLINE static int length(const Accumulate& p) { return flat(p).length(); }
  __device__ __forceinline__ static void stage(const Accumulate& p, int, int,
                                               const SplatTerms<float>& s, float* out) {
    flat(p).fill(s, p.columns, out);
  }

  FlatRoot<Rows> root;
  int row, column;
  __device__ __forceinline__ BlockRule(const Accumulate& p, int entry) : root(flat(p)) {
    if (p.structure == Structure::kBlock2) {
      column = entry < root.size ? entry : 2 * (entry - root.size);
      row = entry < root.size ? entry : column + 1;
    } else {
      row = int(0.5f * (square_root(8.f * entry + 2.f) - 1.f));
      column = entry - row * (row + 1) / 2;
    }
  }
  __device__ __forceinline__ double read(const float* staged) const {
    return root.entry(staged, row, column);
  }
};

// Shared memory has a row for each (Gaussian, view), of odd length so that no banks conflict. Its
// first float says whether the view blends the Gaussian.
template <class Rule>
POPTIMAL_INLINE int row_length(const Accumulate& p) {
  return (Rule::length(p) + 1) | 1;
}

template <class Rule>
__global__ void __launch_bounds__(kThreads) accumulate_kernel(Accumulate p) {
  float* rows = shared_memory<float>();
  const int item = threadIdx.x, stride = row_length<Rule>(p);
  const int most = Rule::kItems / p.count, first = blockIdx.x * most,
            gaussians = min(most, p.rows - first);
  if (item < gaussians * p.count) {
    const int view = item % p.count, n = p.first + first + item / p.count;
    SplatTerms<float> s;
    const bool blended = load_terms<Rule::kGradient>(p, view, n, s);
    rows[item * stride] = blended;
    if (blended) Rule::stage(p, view, n, s, rows + item * stride + 1);
  }
  __syncthreads();

  const int width = stored_width(p.structure, p.columns.size);
  auto* values = static_cast<typename Rule::Value*>(p.values) + size_t(first) * width;
  for (int i = threadIdx.x; i < gaussians * width; i += kThreads) {
    const Rule entry(p, i % width);
    const float* row = rows + i / width * p.count * stride;
    typename Rule::Value sum = 0;
    for (int view = 0; view < p.count; ++view, row += stride)
      if (row[0] != 0.f) sum += entry.read(row + 1);
    if (sum != 0) values[i] += sum;
  }
}

template <class Rule>
void launch_accumulate(const Context& context, const Accumulate& p) {
  launch(context, accumulate_kernel<Rule>, divide_up(p.rows, Rule::kItems / p.count), kThreads,
         sizeof(float) * Rule::kItems * row_length<Rule>(p), p);
}

}  // namespace

void accumulate(const Context& context, const Accumulate& p) {
  const OnDevice device(context);
  if (p.structure == Structure::kGradient)
    launch_accumulate<VectorRule<true>>(context, p);
  else if (p.structure == Structure::kDiagonal)
    launch_accumulate<VectorRule<false>>(context, p);
  else if (has_depth_rows(p.layout))
    launch_accumulate<BlockRule<kRows + 1>>(context, p);
  else
    launch_accumulate<BlockRule<kRows>>(context, p);
}

}  // namespace poptimal::cuda
