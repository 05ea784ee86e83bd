// The image of one tile.
#include "cpu/canvas.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

// A tile here may hold several of Inria's, so each of those counts its own entries of the list.
void write_counters(const Render& p, const Splat* splats, const TileList& list, int used,
                    const Canvas& canvas, const Landmarks<Lanes, IntLanes>* marks) {
  constexpr int kSide = kInriaTile;
  for (int top = list.y; top < list.y + canvas.height; top += kSide) {
    for (int left = list.x; left < list.x + canvas.width; left += kSide) {
      uint64_t count = 0;
      for (int position = 0; position < used; ++position) {
        const Box<uint16_t> box = splats[list.slots[list.order[position].index]].box;
        count += box.left <= left && left <= box.right && box.top <= top && top <= box.bottom;
        list.spare[position].cells = count;
      }
      canvas.for_each_pixel([&](int cell, int lane, int y, int x) {
        if (unsigned(x - left) >= kSide || unsigned(y - top) >= kSide) return;
        const int end = marks[cell].end.v[lane];
        p.counter.at(canvas.index, y, x) = end ? list.spare[end - 1].cells : 0;
        p.median.at(canvas.index, y, x) = marks[cell].median.v[lane];
      });
    }
  }
}

}  // namespace

void paint_tile(const Render& p, const Splat* splats, const TileList& list) {
  Canvas canvas(p, list);
  Paint<Lanes> paints[Tile::kCells];
  if (p.has_landmarks()) {
    Landmarks<Lanes, IntLanes> marks[Tile::kCells];
    const int used =
        paint(splats, list, p.settings, canvas, paints,
              [&](int cell, Lanes weight, const Splat& splat, int position) POPTIMAL_LAMBDA {
                marks[cell].add(weight, canvas.pixels[cell].transmittance, splat.depth, position);
              });
    if (p.counter.data) write_counters(p, splats, list, used, canvas, marks);
    if (p.pairs.data)
      canvas.for_each_pixel([&](int cell, int lane, int y, int x) {
        p.pairs.at(canvas.index, y, x) = marks[cell].pairs.v[lane];
      });
  } else {
    paint(splats, list, p.settings, canvas, paints, [](int, Lanes, const Splat&, int) {});
  }
  const Image<float> colour = p.colour, depth = p.depth, alpha = p.alpha;
  canvas.for_each_pixel([&, index = canvas.index](int cell, int lane, int y, int x) {
    for (int c = 0; c < 3; ++c) colour.at(index, y, x, c) = paints[cell].colour[c].v[lane];
    if (depth.data) depth.at(index, y, x) = paints[cell].depth.v[lane];
    if (alpha.data) alpha.at(index, y, x) = 1.f - canvas.pixels[cell].transmittance.v[lane];
  });
}

}  // namespace poptimal::POPTIMAL_ISA
