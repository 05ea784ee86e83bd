// The image of one tile.
#include "cpu/tile.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

// A tile here may hold several of Inria's, so each of those counts its own entries of the list.
void write_counters(const Render& p, const Splat* splats, const TileList& list, int used,
                    const TileState& tile, const AuxOutputs<Lanes, IntLanes>* aux) {
  constexpr int kSide = kInriaTile;
  const Image<int> counter = p.counter;
  for (int top = list.y; top < list.y + tile.height; top += kSide) {
    for (int left = list.x; left < list.x + tile.width; left += kSide) {
      uint64_t count = 0;
      for (int position = 0; position < used; ++position) {
        const Box<uint16_t> box = splats[list.slots[list.order[position].index]].box;
        count += box.left <= left && left <= box.right && box.top <= top && top <= box.bottom;
        list.spare[position].cells = count;
      }
      const int bottom = std::min(top + kSide, list.y + tile.height);
      const int right = std::min(left + kSide, list.x + tile.width);
      for (int y = top; y < bottom; ++y) {
        for (int x = left; x < right; ++x) {
          const unsigned row = y - list.y, column = x - list.x;
          const int end =
              aux[row / Tile::kCellHeight * Tile::kColumns + column / Tile::kCellWidth]
                  .end.v[row % Tile::kCellHeight * Tile::kCellWidth + column % Tile::kCellWidth];
          counter.at(tile.index, y, x) = end ? list.spare[end - 1].cells : 0;
        }
      }
    }
  }
}

}  // namespace

void render_tile(const Render& p, const Splat* splats, const TileList& list) {
  TileState tile(p, list);
  tile.prefetch(p.color), tile.prefetch(p.depth), tile.prefetch(p.alpha);
  Accumulator<Lanes> accumulators[Tile::kCells];
  if (p.has_aux_outputs()) {
    AuxOutputs<Lanes, IntLanes> aux[Tile::kCells];
    const int used =
        composite(splats, list, p.settings, tile, accumulators,
                  [&](int cell, Lanes weight, const Splat& splat, int position) POPTIMAL_LAMBDA {
                    aux[cell].add(weight, tile.pixels[cell].transmittance, splat.depth, position);
                  });
    if (p.counter.data) write_counters(p, splats, list, used, tile, aux);
    tile.write(p.median, [&](int cell, int) { return aux[cell].median; });
    tile.write(p.pairs, [&](int cell, int) { return aux[cell].pairs; });
  } else {
    composite(splats, list, p.settings, tile, accumulators, [](int, Lanes, const Splat&, int) {});
  }
  tile.write<3>(p.color, [&](int cell, int c) { return accumulators[cell].color[c]; });
  tile.write(p.depth, [&](int cell, int) { return accumulators[cell].depth; });
  tile.write(p.alpha, [&](int cell, int) { return 1.f - tile.pixels[cell].transmittance; });
}

}  // namespace poptimal::POPTIMAL_ISA
