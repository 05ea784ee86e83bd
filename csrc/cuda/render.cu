// The image. A warp owns a cell and a lane a pixel; shared memory holds 32 splats. No atomics.
#include "cuda/cell.cuh"

namespace poptimal::cuda {
namespace {

struct RenderCells : Render {
  TileLists lists;
};

template <bool WithAux>
__global__ void __launch_bounds__(kWarp) render_kernel(RenderCells p) {
  const Cell cell(p, p.lists, blockIdx.x);
  Accumulator<float> accumulator;
  AuxOutputs<float, int> aux;
  const Pixel<float, int> pixel =
      forward(cell, p.lists.splats, p.settings, shared_memory<Staged>(),
              [&](float weight, const Staged& splat, const Pixel<float, int>& now) {
                accumulator.add(weight, splat.color, splat.depth);
                if (WithAux) aux.add(weight, now.transmittance, splat.depth, splat.position);
              });
  if (!cell.inside) return;
  accumulator.finish(pixel.transmittance, p.settings);
  POPTIMAL_UNROLL
  for (int c = 0; c < 3; ++c) p.color.at(cell.index, cell.y, cell.x, c) = accumulator.color[c];
  if (p.depth.data) p.depth.at(cell.index, cell.y, cell.x) = accumulator.depth;
  if (p.alpha.data) p.alpha.at(cell.index, cell.y, cell.x) = 1.f - pixel.transmittance;
  if (WithAux && p.pairs.data) p.pairs.at(cell.index, cell.y, cell.x) = aux.pairs;
  if (WithAux && p.counter.data) {
    static_assert(Tile::kWidth == kInriaTile && Tile::kHeight == kInriaTile);
    p.counter.at(cell.index, cell.y, cell.x) = aux.end;
  }
  if (WithAux && p.median.data) p.median.at(cell.index, cell.y, cell.x) = aux.median;
}

}  // namespace

void render(const Context& context, const Render& p, Workspace& workspace, Workspace* lists) {
  const OnDevice device(context);
  launch(context, p.has_aux_outputs() ? render_kernel<true> : render_kernel<false>, cell_grid(p),
         kWarp, kWarp * sizeof(Staged),
         RenderCells{p, bin(context, p, 0, p.radii, workspace, lists)});
}

}  // namespace poptimal::cuda
