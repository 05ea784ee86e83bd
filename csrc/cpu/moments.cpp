// The moment sums of one tile. After the pass from the front, a second goes back to front over just
// the cells that each splat visited, a row of cells at a time.
#include "cpu/canvas.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

constexpr int kRowBits = (1 << Tile::kColumns) - 1;

template <class L>
POPTIMAL_INLINE void sum_row(const Splat& splat, const Shape<Lanes>& shape, IntLanes position,
                             const Settings& settings, Canvas& canvas,
                             Backdrop<L, Lanes>* backdrops, uint64_t& cells, bool first_row,
                             Lanes* sums) {
  const unsigned row = __builtin_ctzll(cells) / Tile::kColumns, base = row * Tile::kColumns;
  unsigned columns = cells >> base & kRowBits;
  cells ^= uint64_t(columns) << base;
  RowSums<L, Lanes> row_sums;
  Whitened<Lanes> z;
  const auto visit = [&](bool first) POPTIMAL_LAMBDA {
    const unsigned column = __builtin_ctz(columns), cell = base + column;
    columns &= columns - 1;
    z = whiten(shape, canvas.x[column], canvas.y[row]);
    Backdrop<L, Lanes>& backdrop = backdrops[cell];
    Lanes weights[L::kWeights];
    L::weigh(backdrop.unblend(log2_alpha(shape, z), position, splat.colour, splat.depth, settings,
                              canvas.pixels[cell]),
             backdrop.upstream, weights);
    row_sums.add(weights, z.z1, first);
  };
  visit(true);
  while (columns) visit(false);
  row_sums.fold(z.z2, first_row, sums);
}

// Returns how much of the list is used.
template <class L>
int first_pass(const Moments& p, const Splat* splats, const TileList& list, Canvas& canvas,
               Backdrop<L, Lanes>* backdrops) {
  Lanes roots[Tile::kCells];
  canvas.read(p.weights, 0, 1.f,
              [&](int cell, Lanes weight) { roots[cell] = square_root(weight); });
  if (L::kUpstream) {
    for (int c = 0; c < 3; ++c)
      canvas.read(p.colour, c, 0.f,
                  [&](int cell, Lanes x) { backdrops[cell].upstream.colour[c] = x; });
    canvas.read(p.depth, 0, 0.f, [&](int cell, Lanes x) { backdrops[cell].upstream.depth = x; });
    canvas.read(p.alpha, 0, 0.f, [&](int cell, Lanes x) { backdrops[cell].cover = x; });
  }
  int used;
  if constexpr (L::kPaints) {
    Paint<Lanes> paints[Tile::kCells];
    used = paint(splats, list, p.settings, canvas, paints, [](int, Lanes, const Splat&, int) {});
    Lanes loss = 0.f;
    for (int cell = 0; cell < Tile::kCells; ++cell) {
      const Mask inside = IntLanes(0) < canvas.pixels[cell].stop;
      loss = loss + backdrops[cell].compare(paints[cell], select(inside, roots[cell], Lanes(0.f)));
    }
    p.losses.at(canvas.index, list.y / kLossHeight, list.x / kLossWidth) =
        lane_totals(loss, loss, loss, loss)[0];
  } else {
    used = forward(splats, list, p.settings, canvas);
  }
  for (int cell = 0; cell < Tile::kCells; ++cell)
    backdrops[cell].start(roots[cell], p.settings, canvas.pixels[cell]);
  return used;
}

template <class L>
void sum_tile(const Moments& p, const Splat* splats, const TileList& list, float* partials) {
  if (!list.length && !L::kPaints) return;
  Canvas canvas(p, list);
  Backdrop<L, Lanes> backdrops[Tile::kCells];
  const Settings settings = p.settings;
  for (int position = first_pass(p, splats, list, canvas, backdrops) - 1; position >= 0;
       --position) {
    uint64_t cells = list.spare[position].cells;
    if (!cells) continue;
    const int index = list.order[position].index, slot = list.slots[index];
    float* out =
        partials ? partials + size_t(index) * L::kStride : p.sums + size_t(slot) * L::kStride;
    for (int i = 0; i < L::kSums; i += 16) __builtin_prefetch(out + i, 1);
    const Splat splat = splats[slot];
    const Shape<Lanes> shape = broadcast(splat.shape);

    Lanes sums[L::kStride];
    sum_row(splat, shape, position, settings, canvas, backdrops, cells, true, sums);
    while (cells) sum_row(splat, shape, position, settings, canvas, backdrops, cells, false, sums);

    POPTIMAL_UNROLL
    for (int i = L::kSums; i < L::kStride; ++i) sums[i] = 0.f;
    POPTIMAL_UNROLL
    for (int i = 0; i < L::kStride; i += 4) {
      const Quad totals = lane_totals(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]);
      store_quad(out + i, partials ? totals : load_quad(out + i) + totals);
    }
    if (partials) list.slots[index] = ~slot;
  }
}

}  // namespace

void sum_tile(const Moments& p, const Splat* splats, const TileList& list, float* partials) {
  with_layout(p.layout,
              [&](auto layout) { sum_tile<decltype(layout)>(p, splats, list, partials); });
}

}  // namespace poptimal::POPTIMAL_ISA
