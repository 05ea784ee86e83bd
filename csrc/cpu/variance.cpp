// Pixel variances. First a lane owns a splat and finds its projected factor; then a lane owns a
// pixel.
#include "cpu/terms.h"
#include "cpu/tile.h"

namespace poptimal::POPTIMAL_ISA {

void project_factors(const Context& context, const Variance& p) {
  parallel_for(context, Stage::kChainRule, divide_up(p.scene.count, kChunk), [&](int chunk) {
    const int first = chunk * kChunk, end = std::min(first + kChunk, p.scene.count);
    for (int view = 0; view < p.count; ++view) {
      for_each_vector(
          p, view, first, end, [](int, int) { return true; },
          [&](const int* ids, const int* slots, int) {
            Jacobian<Lanes> b;
            load_jacobian(p, view, ids, b);
            FactorRows factor(p, ids);
            const ProjectedFactor<Lanes> projected =
                project_factor(b, p.columns, p.structure, factor);
            Rows(reinterpret_cast<float*>(p.projected), kProjectedFloats, slots)
                .store(kProjectedFloats, reinterpret_cast<const Lanes*>(&projected));
          });
    }
  });
}

void variance_tile(const Variance& p, const Splat* splats, const TileList& list) {
  TileState tile(p, list);
  const RasterSettings settings = p.settings;
  const int used = forward(splats, list, settings, tile);
  BackwardPixel<FullLayout, Lanes> states[Tile::kCells];
  Lanes totals[Tile::kCells];
  for (int cell = 0; cell < Tile::kCells; ++cell) {
    states[cell].start(1.f, settings, tile.pixels[cell]);
    totals[cell] = 0.f;
  }
  for (int position = used - 1; position >= 0; --position) {
    const int slot = list.slots[list.order[position].index];
    const Splat splat = splats[slot];
    const Conic<Lanes> conic = broadcast(splat.conic);
    for (uint64_t cells = list.spare[position].cells; cells; cells &= cells - 1) {
      const unsigned cell = __builtin_ctzll(cells);
      const Whitened<Lanes> z = tile.offsets(conic, cell);
      const auto pair = states[cell].unblend(log2_alpha(conic, z), IntLanes(position), splat.color,
                                             splat.depth, settings, tile.pixels[cell]);
      totals[cell] = totals[cell] + p.projected[slot].of(pair, z);
    }
  }
  tile.write(p.variance, [&](int cell, int) { return totals[cell]; });
}

}  // namespace poptimal::POPTIMAL_ISA
