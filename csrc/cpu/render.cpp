// The image of one tile.
#include "cpu/canvas.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

// A tile here may hold several of Inria's, so each of those counts its own entries of the list.
void write_counters(const Render& p, const Splat* splats, const TileList& list, int used,
                    const Canvas& canvas, const Landmarks<Lanes, IntLanes>* marks) {
  constexpr int kSide = kInriaTile;
  const Image<int> counter = p.counter;
  for (int top = list.y; top < list.y + canvas.height; top += kSide) {
    for (int left = list.x; left < list.x + canvas.width; left += kSide) {
      uint64_t count = 0;
      for (int position = 0; position < used; ++position) {
        const Box<uint16_t> box = splats[list.slots[list.order[position].index]].box;
        count += box.left <= left && left <= box.right && box.top <= top && top <= box.bottom;
        list.spare[position].cells = count;
      }
      const int bottom = std::min(top + kSide, list.y + canvas.height);
      const int right = std::min(left + kSide, list.x + canvas.width);
      for (int y = top; y < bottom; ++y) {
        for (int x = left; x < right; ++x) {
          const unsigned row = y - list.y, column = x - list.x;
          const int end =
              marks[row / Tile::kCellHeight * Tile::kColumns + column / Tile::kCellWidth]
                  .end.v[row % Tile::kCellHeight * Tile::kCellWidth + column % Tile::kCellWidth];
          counter.at(canvas.index, y, x) = end ? list.spare[end - 1].cells : 0;
        }
      }
    }
  }
}

}  // namespace

void paint_tile(const Render& p, const Splat* splats, const TileList& list) {
  Canvas canvas(p, list);
  canvas.prefetch(p.colour), canvas.prefetch(p.depth), canvas.prefetch(p.alpha);
  Paint<Lanes> paints[Tile::kCells];
  if (p.has_landmarks()) {
    Landmarks<Lanes, IntLanes> marks[Tile::kCells];
    const int used =
        paint(splats, list, p.settings, canvas, paints,
              [&](int cell, Lanes weight, const Splat& splat, int position) POPTIMAL_LAMBDA {
                marks[cell].add(weight, canvas.pixels[cell].transmittance, splat.depth, position);
              });
    if (p.counter.data) write_counters(p, splats, list, used, canvas, marks);
    canvas.write(p.median, [&](int cell, int) { return marks[cell].median; });
    canvas.write(p.pairs, [&](int cell, int) { return marks[cell].pairs; });
  } else {
    paint(splats, list, p.settings, canvas, paints, [](int, Lanes, const Splat&, int) {});
  }
  canvas.write<3>(p.colour, [&](int cell, int c) { return paints[cell].colour[c]; });
  canvas.write(p.depth, [&](int cell, int) { return paints[cell].depth; });
  canvas.write(p.alpha, [&](int cell, int) { return 1.f - canvas.pixels[cell].transmittance; });
}

}  // namespace poptimal::POPTIMAL_ISA
