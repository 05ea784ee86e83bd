// Pixel variances. No atomics.
//   1. A thread owns a (Gaussian, view), and finds its projected factor.
//   2. A warp owns a cell and a lane a pixel. Shared memory holds a group's splats and projected
//   factors.
#include "cuda/cell.cuh"
#include "cuda/terms.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kProjectedQuads = kProjectedFloats / 4;

struct alignas(16) AlignedFactor : ProjectedFactor<float> {};

__global__ void __launch_bounds__(kThreads) projected_factor_kernel(Variance p) {
  const int64_t item = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (item >= int64_t(p.scene.count) * p.count) return;
  const int n = item / p.count, view = item % p.count, slot = p.slot(view, n);
  if (slot < 0) return;
  Jacobian<float> b;
  load_jacobian(p, view, n, b);
  FactorRow factor(p, n);
  reinterpret_cast<AlignedFactor*>(p.projected)[slot] = {
      project_factor(b, p.columns, p.structure, factor)};
}

struct CellMemory {
  union {
    Staged first_pass[kWarp];
    Floats<4> quads[kGroup * kProjectedQuads];
    AlignedFactor projected[kGroup];
  };
  struct {
    Staged splat;
  } group[kGroup];
  Backlog backlog;
};

struct VarianceCells : Variance {
  TileLists lists;
};

__global__ void __launch_bounds__(kWarp) variance_kernel(VarianceCells p) {
  CellMemory& memory = *shared_memory<CellMemory>();
  const Cell cell(p, p.lists, blockIdx.x);
  Pixel<float, int> pixel = forward(cell, p.lists.splats, p.settings, memory.first_pass, nullptr);
  BackwardPixel<FullLayout, float> state{};
  state.start(1.f, p.settings, pixel);
  float total = 0.f;
  backward(
      cell, p.lists.splats, pixel.last, memory.backlog, memory.group,
      [](const Splat&, int slot) { return slot; },
      [&] {
        for (int i = threadIdx.x; i < kGroup * kProjectedQuads; i += kWarp) {
          const int slot = memory.group[i / kProjectedQuads].splat.slot;
          memory.quads[i] =
              slot < 0
                  ? Floats<4>{}
                  : reinterpret_cast<const Floats<4>*>(p.projected + slot)[i % kProjectedQuads];
        }
        __syncwarp();
        for (int i = 0; i < kGroup; ++i) {
          const Staged splat = memory.group[i].splat;
          const AlignedFactor projected = memory.projected[i];
          const Whitened<float> z = splat.patch.unscaled().step(cell.across, cell.down);
          total += projected.of(state.unblend(cell.power(splat), splat.position, splat.color,
                                              splat.depth, p.settings, pixel),
                                z);
        }
      });
  if (cell.inside) p.variance.at(cell.index, cell.y, cell.x) = total;
}

}  // namespace

void variance(const Context& context, const Variance& p, Workspace& workspace) {
  const OnDevice device(context);
  launch(context, projected_factor_kernel,
         divide_up<int64_t>(int64_t(p.scene.count) * p.count, kThreads), kThreads, 0, p);
  launch(context, variance_kernel, cell_grid(p), kWarp, sizeof(CellMemory),
         VarianceCells{p, bin(context, p, 0, nullptr, workspace, nullptr)});
}

}  // namespace poptimal::cuda
