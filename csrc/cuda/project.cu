// Projection. A thread owns a Gaussian and takes up to 32 views in turn, so its parameters are read
// once for all of them. A warp owns one VisibilityMask of each view. No atomics.
//
// This file is compiled without fusing of multiplies and adds, so that the cull and the
// projection round alike and agree on every box.
#include "cuda/stages.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kTotalThreads = 512;

// A warp reads the harmonics of its Gaussians together, so that the loads coalesce.
__device__ __forceinline__ bool is_valid(const GaussianArrays& scene, int n, const float* raw) {
  const size_t floats = 3 * scene.coefficients, first = n / kWarp * kWarp;
  const size_t end = min(int(first) + kWarp, scene.count) * floats;
  bool valid = geometry_is_valid(raw, scene.form);
  for (size_t i = first * floats + n % kWarp; i < end; i += kWarp)
    valid &= limit(scene.form, kHarmonics).holds(__ldg(scene.sh + i));
  return valid;
}

// Leaves each mask as Totals::of takes it.
__global__ void __launch_bounds__(kThreads) cull_kernel(Cull p) {
  const int n = blockIdx.x * kThreads + threadIdx.x;
  if (n / kMaskBits >= p.masks_per_view()) return;
  float raw[kGeometry];
  load_geometry(p.scene, min(n, p.scene.count - 1), raw);
  const bool broken =
      __ballot_sync(kAllLanes, p.inspect && blockIdx.y == 0 && !is_valid(p.scene, n, raw));
  const Gaussian<float> gaussian = activate(raw, p.scene.form);
  const int first = blockIdx.y * kMaxBatchViews, end = min(first + kMaxBatchViews, p.count);
  for (int view = first; view < end; ++view) {
    const Camera camera = p.cameras[view];
    Box<float> box;
    const bool seen =
        bound(project(gaussian, camera, p.settings), camera, p.settings, box) && n < p.scene.count;
    const uint32_t visible = __ballot_sync(kAllLanes, seen);
    const int entries = warp_sum(seen ? int(Tile::count_under(box)) : 0);
    if (n % kMaskBits == 0) p.masks_of(view)[n / kMaskBits] = {visible, broken ? -1 : entries};
  }
}

// A block owns a view, and a thread a run of its masks. Shared memory holds a scan over the runs.
__global__ void __launch_bounds__(kTotalThreads) total_kernel(Cull p) {
  Totals* scan = shared_memory<Totals>();
  const int thread = threadIdx.x, run = divide_up(p.masks_per_view(), kTotalThreads);
  const int first = thread * run, end = min(first + run, p.masks_per_view());
  VisibilityMask* masks = p.masks_of(blockIdx.x);
  Totals own{};
  for (int i = first; i < end; ++i) own += Totals::of(masks[i]);
  Totals sum = own;
  for (int step = 1; step < kTotalThreads; step *= 2) {
    scan[thread] = sum;
    __syncthreads();
    if (thread >= step) sum += scan[thread - step];
    __syncthreads();
  }
  int before = sum.splats - own.splats;
  for (int i = first; i < end; ++i) {
    masks[i].splats_before = before;
    before += count_bits(masks[i].visible);
  }
  if (thread == kTotalThreads - 1) p.totals[blockIdx.x] = sum;
}

struct Project : Batch {
  Splat* splats;
  SortBuffers by_depth;
  int* radii;
};

__global__ void __launch_bounds__(kThreads) project_kernel(Project p) {
  const int n = blockIdx.x * kThreads + threadIdx.x;
  if (n >= p.scene.count) return;
  int view = 0;
  while (view < p.count && p.slot(view, n) < 0) ++view;
  if (view == p.count) return;

  float raw[kGeometry], sh[3 * kMaxCoefficients];
  load_geometry(p.scene, n, raw);
  const int floats = 3 * p.scene.coefficients;
  POPTIMAL_UNROLL
  for (int i = 0; i < 3 * kMaxCoefficients; ++i)
    sh[i] = i < floats ? __ldg(p.scene.sh + size_t(n) * floats + i) : 0.f;
  const Gaussian<float> gaussian = activate(raw, p.scene.form);

  // Every lane starts from view 0 again, so that a warp reads one camera and writes adjacent slots.
  for (view = 0; view < p.count; ++view) {
    const int slot = p.slot(view, n);
    if (slot < 0) continue;
    const Camera camera = p.camera(view);
    const Projection<float> seen = project(gaussian, camera, p.settings);
    const Shading<float> shading = shade(seen.ray, sh, p.scene);
    Box<float> box;
    bound(seen, camera, p.settings, box);
    p.splats[slot] = {
        seen.conic,
        {uint16_t(box.left), uint16_t(box.top), uint16_t(box.right), uint16_t(box.bottom)},
        {shading.color[0], shading.color[1], shading.color[2]},
        seen.depth};
    p.by_depth.keys[slot] = __float_as_uint(seen.depth);  // positive, so its bits sort as it does
    p.by_depth.values[slot] = uint32_t(view) << kViewShift | slot;
    if (p.radii) p.radii[size_t(p.index[view]) * p.scene.count + n] = radius_as_int(seen);
  }
}

}  // namespace

void cull(const Context& context, const Cull& p) {
  const OnDevice device(context);
  const dim3 grid(divide_up(p.scene.count, kThreads), divide_up(p.count, kMaxBatchViews));
  launch(context, cull_kernel, grid, kThreads, 0, p);
  launch(context, total_kernel, p.count, kTotalThreads, kTotalThreads * sizeof(Totals), p);
}

void project_splats(const Context& context, const Batch& batch, Splat* splats,
                    const SortBuffers& by_depth, int* radii) {
  launch(context, project_kernel, divide_up(batch.scene.count, kThreads), kThreads, 0,
         Project{batch, splats, by_depth, radii});
}

}  // namespace poptimal::cuda
