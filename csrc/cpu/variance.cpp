// Pixel variances. First a lane owns a splat and finds its spread; then a lane owns a pixel.
#include "cpu/canvas.h"
#include "cpu/sightings.h"

namespace poptimal::POPTIMAL_ISA {

void find_spreads(const Context& context, const Variance& p) {
  parallel_for(context, Stage::kLift, divide_up(p.scene.count, kChunk), [&](int chunk) {
    const int first = chunk * kChunk, end = std::min(first + kChunk, p.scene.count);
    for (int view = 0; view < p.count; ++view) {
      for_each_vector(
          p, view, first, end, [](int, int) { return true; },
          [&](const int* ids, const int* slots, int) {
            Jacobian<Lanes> b;
            load_jacobian(p, view, ids, b);
            PriorRows prior(p, ids);
            const Spread<Lanes> spread = find_spread(b, p.selection, p.structure, prior);
            Rows(reinterpret_cast<float*>(p.spreads), kSpreadFloats, slots)
                .store(kSpreadFloats, reinterpret_cast<const Lanes*>(&spread));
          });
    }
  });
}

void spread_tile(const Variance& p, const Splat* splats, const TileList& list) {
  Canvas canvas(p, list);
  const Settings settings = p.settings;
  const int used = forward(splats, list, settings, canvas);
  Backdrop<FullLayout, Lanes> backdrops[Tile::kCells];
  Lanes totals[Tile::kCells];
  for (int cell = 0; cell < Tile::kCells; ++cell) {
    backdrops[cell].start(1.f, settings, canvas.pixels[cell]);
    totals[cell] = 0.f;
  }
  for (int position = used - 1; position >= 0; --position) {
    const int slot = list.slots[list.order[position].index];
    const Splat splat = splats[slot];
    const Shape<Lanes> shape = broadcast(splat.shape);
    for (uint64_t cells = list.spare[position].cells; cells; cells &= cells - 1) {
      const unsigned cell = __builtin_ctzll(cells);
      const Whitened<Lanes> z = canvas.offsets(shape, cell);
      const auto pair =
          backdrops[cell].unblend(log2_alpha(shape, z), IntLanes(position), splat.colour,
                                  splat.depth, settings, canvas.pixels[cell]);
      totals[cell] = totals[cell] + p.spreads[slot].of(pair, z);
    }
  }
  canvas.write(p.variance, [&](int cell, int) { return totals[cell]; });
}

}  // namespace poptimal::POPTIMAL_ISA
