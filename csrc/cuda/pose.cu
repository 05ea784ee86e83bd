// Derivatives by the pose. No atomics, so the sums always come in the same order.
//   1. A thread owns a (Gaussian, view), and finds its splat's motion.
//   2. A warp owns a cell and a lane a pixel. Shared memory holds 32 splats with their motions, and
//      at the end the lanes' sums.
//   3. A block owns a view, and adds up its cells in float64.
#include <algorithm>

#include "cuda/cell.cuh"
#include "pose_operations.h"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kGradientThreads = 256;
constexpr int kTotalThreads = 512;
constexpr int kMotionQuads = kMotionFloats / 4;

__device__ __forceinline__ PoseJacobian<float> load_pose_jacobian(const Batch& batch, int view,
                                                                  int n) {
  float raw[kGeometry];
  load_geometry(batch.scene, n, raw);
  const Camera camera = batch.camera(view);
  const float* sh = batch.scene.sh + size_t(n) * 3 * batch.scene.coefficients;
  return differentiate_pose(raw, sh, batch.scene, camera, batch.settings);
}

union AlignedMotion {
  SplatMotion<float> motion;
  Floats<4> quads[kMotionQuads];
};

template <class Terms>
__device__ __forceinline__ void copy_motion(const AlignedMotion& from, AlignedMotion& to) {
  POPTIMAL_UNROLL
  for (int i = 0; i < Terms::kFloats / 4; ++i) to.quads[i] = from.quads[i];
}

template <class Terms>
__global__ void __launch_bounds__(kThreads) motion_kernel(Pose p) {
  const int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (item >= int64_t(p.scene.count) * p.count) return;
  const int n = item / p.count, view = item % p.count, slot = p.slot(view, n);
  if (slot < 0) return;
  copy_motion<Terms>({SplatMotion<float>::of(load_pose_jacobian(p, view, n))},
                     reinterpret_cast<AlignedMotion*>(p.motions)[slot]);
}

union CellMemory {
  // Rows of an odd number of quads, or of floats, keep accesses free of bank conflicts.
  struct Row {
    Staged splat;
    AlignedMotion motion;
  } rows[kWarp];
  float sums[kPoseSums][kWarp + 1];
};

struct PoseCells : Pose {
  TileLists lists;
};

template <class Terms>
__global__ void __launch_bounds__(kWarp) pose_kernel(PoseCells p) {
  CellMemory& memory = *shared_memory<CellMemory>();
  const Cell cell(p, p.lists, blockIdx.x);
  const int lane = threadIdx.x;
  const size_t block = size_t(blockIdx.y) * Tile::per_view(p.extent) * Tile::kCells + blockIdx.x;
  float& total = p.partials[block * kPoseStride + lane];
  if (cell.length == 0 && !p.has_photograph()) {
    total = 0.f;
    return;
  }

  auto pixel = Pixel<float, int>::start(cell.inside);
  Accumulator<float> image;
  PoseRows<Terms, float> rows{};
  Cell::Entry next = cell.fetch(lane);
  for (int base = 0; base < cell.length; base += kWarp) {
    const int slot = cell.slot_of(next);
    next = cell.fetch(base + kWarp + lane);
    const Ranking ranking(slot);
    if (slot >= 0) {
      CellMemory::Row& row = memory.rows[ranking.rank];
      row.splat = cell.stage(p.lists.splats[slot], 0, slot);
      copy_motion<Terms>(reinterpret_cast<const AlignedMotion*>(p.motions)[slot], row.motion);
    }
    __syncwarp();
    for (int i = 0; i < ranking.count; ++i) {
      const Staged splat = memory.rows[i].splat;
      AlignedMotion own;
      copy_motion<Terms>(memory.rows[i].motion, own);
      const Whitened<float> z = splat.patch.step(cell.across, cell.down);
      constexpr float kUnscale = 1.f / Patch<float>::kScale;
      const PosePair<float> pair =
          blend_for_pose(cell.power(splat), {z.z1 * kUnscale, z.z2 * kUnscale}, p.settings, pixel);
      image.add(pair.v, splat.color, splat.depth);
      rows.add(pair, splat.color, splat.depth, own.motion);
    }
    __syncwarp();
    if (!__ballot_sync(kAllLanes, pixel.is_open(p.settings))) break;
  }

  float target[Terms::kChannels], sums[kPoseSums] = {};
  POPTIMAL_UNROLL
  for (int c = 0; c < Terms::kChannels; ++c)
    target[c] = cell.read(c < 3 ? p.color : p.depth, c % 3, 1.f);
  rows.finish(image, pixel.transmittance, target, cell.read(p.weights, 0, 1.f), p.loss, p.settings,
              sums);
  POPTIMAL_UNROLL
  for (int i = 0; i < kPoseSums; ++i) memory.sums[i][lane] = sums[i];
  __syncwarp();
  float sum = 0.f;
  for (int i = 0; lane < kPoseSums && i < kWarp; ++i) sum += memory.sums[lane][i];
  total = sum;
}

struct Partials {
  const float* rows;  // [views, each, stride]
  int each, stride;
  int index[kMaxBatchViews];
  double* totals;  // [cameras, stride]
};

// A thread owns four columns of every so many rows. Shared memory holds each thread's sums.
__global__ void __launch_bounds__(kTotalThreads) pose_total_kernel(Partials p) {
  double* shares = shared_memory<double>();
  const int thread = threadIdx.x, quads = p.each * (p.stride / 4);
  const auto* rows = reinterpret_cast<const Floats<4>*>(p.rows) + size_t(blockIdx.x) * quads;
  double sums[4] = {};
  for (int at = thread; at < quads; at += kTotalThreads) {
    const Floats<4> quad = rows[at];
    POPTIMAL_UNROLL
    for (int i = 0; i < 4; ++i) sums[i] += quad.v[i];
  }
  POPTIMAL_UNROLL
  for (int i = 0; i < 4; ++i) shares[4 * thread + i] = sums[i];
  __syncthreads();
  if (thread >= p.stride) return;
  double total = 0;
  for (int at = thread; at < 4 * kTotalThreads; at += p.stride) total += shares[at];
  p.totals[size_t(p.index[blockIdx.x]) * p.stride + thread] = total;
}

void add_partials(const Context& context, const Batch& batch, const float* rows, int each,
                  int stride, double* totals) {
  Partials p{rows, each, stride, {}, totals};
  for (int view = 0; view < batch.count; ++view) p.index[view] = batch.index[view];
  launch(context, pose_total_kernel, batch.count, kTotalThreads, 4 * kTotalThreads * sizeof(double),
         p);
}

struct GradientParts : PoseGradient {
  int parts;
  float* partials;  // [views, parts, kPoseGradientStride]
};

// A block owns every so many Gaussians of a view. Shared memory holds each warp's sums.
__global__ void __launch_bounds__(kGradientThreads) pose_gradient_kernel(GradientParts p) {
  float* warps = shared_memory<float>();
  const int view = blockIdx.y, thread = threadIdx.x;
  float totals[kPoseGradientSums] = {};
  for (int n = blockIdx.x * kGradientThreads + thread; n < p.scene.count;
       n += p.parts * kGradientThreads) {
    const int slot = p.slot(view, n);
    if (slot < 0) continue;
    const float* sums = p.sums_of(view) + size_t(slot) * p.stride;
    if (!(sums[0] > 0.f)) continue;
    float shares[kPoseGradientSums];
    pose_gradient_of(load_pose_jacobian(p, view, n), sums + first_gradient_sum(p.layout), shares);
    POPTIMAL_UNROLL
    for (int i = 0; i < kPoseGradientSums; ++i) totals[i] += shares[i];
  }
  POPTIMAL_UNROLL
  for (int i = 0; i < kPoseGradientSums; ++i) {
    const float sum = warp_sum(totals[i]);
    if (thread % kWarp == 0) warps[thread / kWarp * kPoseGradientSums + i] = sum;
  }
  __syncthreads();
  if (thread >= kPoseGradientStride) return;
  float total = 0.f;
  for (int warp = 0; thread < kPoseGradientSums && warp < kGradientThreads / kWarp; ++warp)
    total += warps[warp * kPoseGradientSums + thread];
  p.partials[(view * p.parts + blockIdx.x) * kPoseGradientStride + thread] = total;
}

}  // namespace

void pose(const Context& context, const Pose& p, Workspace& workspace) {
  static_assert(kPoseStride == kWarp && Tile::kWidth * Tile::kHeight / Tile::kCells >= 32);
  const OnDevice device(context);
  const PoseCells cells{p, bin(context, p, 0, nullptr, workspace, nullptr)};
  with_pose_terms(p.scene, p.settings, [&](auto terms) {
    using Terms = decltype(terms);
    launch(context, motion_kernel<PoseTerms<false, Terms::kShaded, Terms::kAntialiased>>,
           divide_up<int64_t>(int64_t(p.scene.count) * p.count, kThreads), kThreads, 0, p);
    launch(context, pose_kernel<Terms>, cell_grid(p), kWarp, sizeof(CellMemory), cells);
  });
  add_partials(context, p, p.partials, cell_grid(p).x, kPoseStride, p.totals);
}

void pose_gradient(const Context& context, const PoseGradient& p, Workspace& workspace) {
  const OnDevice device(context);
  const int parts = std::min(divide_up(p.scene.count, kGradientThreads), kPoseGradientParts);
  float* partials = workspace.take<float>(p.count * parts * kPoseGradientStride);
  launch(context, pose_gradient_kernel, dim3(parts, p.count), kGradientThreads,
         kGradientThreads / kWarp * kPoseGradientSums * sizeof(float),
         GradientParts{p, parts, partials});
  add_partials(context, p, partials, parts, kPoseGradientStride, p.totals);
}

}  // namespace poptimal::cuda
