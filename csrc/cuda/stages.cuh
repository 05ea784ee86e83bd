// What the stages of the CUDA back end share: tiles, launching, and the lists between the stages.
#pragma once

#include <stdexcept>
#include <string>

#include "cuda/primitives.cuh"
#include "operations.h"

namespace poptimal::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffffu;

// A warp owns a cell of 8 x 4 pixels, and a tile has eight cells.
using Tile = TileShape<8, 4, 2, 4>;

// A key holds the cells that an entry reaches in its low bits, which are not sorted, and its tile
// above them.
constexpr int kCellBits = Tile::kCells;
constexpr int64_t kMaxTiles = int64_t(1) << (32 - kCellBits);

// Entries in order of view, tile and depth.
struct TileLists {
  const Splat* splats;
  const uint32_t* keys;
  const uint32_t* slots;
  const uint32_t* starts;  // [tiles + 1], in the two above
  // Only for ordered sums: a row of sums for each entry, and the row of each splat's first. A
  // splat's entries follow one another in the raster order of their tiles.
  float* partials;
  const int* first_entries;
};

__device__ __forceinline__ int count_entries(const Splat& splat) {
  const Box<int> box = Tile::tiles_under(splat.box);
  return (box.right - box.left + 1) * (box.bottom - box.top + 1);
}

// Floats that are loaded and stored as one.
template <int N>
struct alignas(4 * N) Floats {
  float v[N];
};

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(status));
}

inline cudaStream_t stream_of(const Context& context) {
  return static_cast<cudaStream_t>(context.stream);
}

// Makes the context's device the current one for a while.
class OnDevice {
 public:
  explicit OnDevice(const Context& context) : device_(context.device) {
    check(cudaGetDevice(&previous_));
    check(cudaSetDevice(device_));
  }
  ~OnDevice() {
    if (previous_ != device_) cudaSetDevice(previous_);
  }

 private:
  int device_, previous_ = 0;
};

template <class Parameters>
void launch(const Context& context, void (*kernel)(Parameters), dim3 grid, int threads,
            size_t shared_bytes, Parameters parameters) {
  if (grid.x == 0 || grid.y == 0) return;
  void* arguments[] = {&parameters};
  // CUDA 12 takes a pointer to const, from which a function's type cannot be deduced.
  check(cudaLaunchKernel<void(Parameters)>(kernel, grid, dim3(threads), arguments, shared_bytes,
                                           stream_of(context)));
}

template <class T>
__device__ __forceinline__ T warp_sum(T value) {
  for (int step = kWarp / 2; step; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

__device__ __forceinline__ void load_geometry(const GaussianArrays& scene, size_t n, float* raw) {
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i) {
    raw[kMean + i] = __ldg(scene.means + 3 * n + i);
    raw[kScale + i] = __ldg(scene.scales + 3 * n + i);
  }
  POPTIMAL_UNROLL
  for (int i = 0; i < 4; ++i) raw[kQuat + i] = __ldg(scene.quats + 4 * n + i);
  raw[kOpacity] = __ldg(scene.opacities + n);
}

// sort.cu. Each uses `bytes` of scratch, at least sort_scratch_bytes of its count.
size_t sort_scratch_bytes(int count);
struct SortBuffers {
  uint32_t *keys, *other_keys;
  uint32_t *values, *other_values;
};
// A stable sort on the key bits [first_bit, end_bit). It may swap the buffers.
void sort_pairs(const Context& context, SortBuffers& buffers, int count, int first_bit, int end_bit,
                void* scratch, size_t bytes);
void inclusive_sum(const Context& context, int* values, int count, void* scratch, size_t bytes);

// While splats are sorted, a slot carries its view in its high bits. A lone view has all 32.
constexpr int kViewShift = 27;
static_assert(kMaxBatchViews <= 1 << (32 - kViewShift));

// project.cu. Also fills `by_depth` with each splat's depth, and its view and slot.
void cull(const Context& context, const Cull& p);
void project_splats(const Context& context, const Batch& batch, Splat* splats,
                    const SortBuffers& by_depth, int* radii);

// bin.cu
size_t workspace_bytes(const Context& context, const Extent& extent, int stride, size_t available);
size_t lists_bytes(const Context& context, const Extent& extent);
TileLists bin(const Context& context, const Batch& batch, int stride, int* radii,
              Workspace& workspace, Workspace* lists);
TileLists reuse_lists(const Context& context, const Batch& batch, int stride, Workspace& workspace,
                      Workspace& lists);

// render.cu, moments.cu, accumulate.cu, factorize.cu, score.cu and variance.cu
void render(const Context& context, const Render& p, Workspace& workspace, Workspace* lists);
void moments(const Context& context, const Moments& p, Workspace& workspace, Workspace* lists);
void accumulate(const Context& context, const Accumulate& p);
void factorize(const Context& context, const Factorize& p);
void pair_eigenvalues(const Context& context, const PairEigenvalues& p);
void score(const Context& context, const Score& p, Workspace& workspace);
void variance(const Context& context, const Variance& p, Workspace& workspace);

// pose.cu
void pose(const Context& context, const Pose& p, Workspace& workspace);
void pose_gradient(const Context& context, const PoseGradient& p, Workspace& workspace);

// aria.cu and space.cu
void run_aria(const Context& context, const aria::Task& task);
void run_space(const Context& context, const space::Task& task);

}  // namespace poptimal::cuda
