// The image. A warp owns a cell and a lane a pixel; shared memory holds 32 splats. No atomics.
#include "cuda/cell.cuh"

namespace poptimal::cuda {
namespace {

struct RenderCells : Render {
  TileLists lists;
};

__global__ void __launch_bounds__(kWarp) render_kernel(RenderCells p) {
  const Cell cell(p, p.lists);
  Paint<float> paint;
  const Pixel<float, int> pixel =
      forward<true>(cell, p.lists.splats, p.settings, shared_memory<Staged>(), &paint);
  if (!cell.inside) return;
  paint.finish(pixel.transmittance, p.settings);
  const size_t at = (size_t(blockIdx.y) * p.extent.height + cell.y) * p.extent.width + cell.x;
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) p.colour[3 * at + c] = paint.colour[c];
  p.depth[at] = paint.depth;
  p.alpha[at] = 1.f - pixel.transmittance;
}

}  // namespace

void render(const Context& context, const Render& p, Workspace& workspace) {
  const OnDevice device(context);
  launch(context, render_kernel, cell_grid(p), kWarp, kWarp * sizeof(Staged),
         RenderCells{p, bin(context, p, workspace)});
}

}  // namespace poptimal::cuda
