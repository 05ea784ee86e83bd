// The moment sums of one tile. After the pass from the front, a second goes back to front over just
// the cells that each splat visited, a row of cells at a time.
#include "cpu/tile.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

constexpr int kRowBits = (1 << Tile::kColumns) - 1;
constexpr int kAhead = 6;  // entries

template <class L>
POPTIMAL_INLINE void sum_row(const Splat& splat, const Conic<Lanes>& conic, IntLanes position,
                             const RasterSettings& settings, TileState& tile,
                             BackwardPixel<L, Lanes>* states, uint64_t& cells, bool first_row,
                             Lanes* sums) {
  const unsigned row = __builtin_ctzll(cells) / Tile::kColumns, base = row * Tile::kColumns;
  unsigned columns = cells >> base & kRowBits;
  cells ^= uint64_t(columns) << base;
  RowSums<L, Lanes> row_sums;
  Whitened<Lanes> z;
  const auto visit = [&](bool first) POPTIMAL_LAMBDA {
    const unsigned column = __builtin_ctz(columns), cell = base + column;
    columns &= columns - 1;
    z = whiten(conic, tile.x[column], tile.y[row]);
    BackwardPixel<L, Lanes>& state = states[cell];
    Weight<Lanes> weights[L::kWeights];
    L::weigh(state.unblend(log2_alpha(conic, z), position, splat.color, splat.depth, settings,
                           tile.pixels[cell]),
             state.upstream, weights);
    row_sums.add(weights, z.z1, first);
  };
  visit(true);
  while (columns) visit(false);
  row_sums.fold(z.z2, first_row, sums);
}

template <class L>
POPTIMAL_INLINE void prefetch_to_write(const float* sums, size_t row) {
  for (int i = 0; i < L::kStride + 8; i += 16)  // a row may start halfway along a cache line
    __builtin_prefetch(sums + row * L::kStride + std::min(i, L::kStride - 1), 1);
}

// Returns how much of the list is used.
template <class L>
int first_pass(const Moments& p, const Splat* splats, const TileList& list, TileState& tile,
               BackwardPixel<L, Lanes>* states) {
  Lanes roots[Tile::kCells];
  tile.read(p.weights, 0, 1.f, [&](int cell, Lanes weight) { roots[cell] = square_root(weight); });
  if (L::kUpstream) {
    for (int c = 0; c < 3; ++c)
      tile.read(p.color, c, 0.f, [&](int cell, Lanes x) { states[cell].upstream.color[c] = x; });
    tile.read(p.depth, 0, 0.f, [&](int cell, Lanes x) { states[cell].upstream.depth = x; });
    tile.read(p.alpha, 0, 0.f, [&](int cell, Lanes x) { states[cell].cover = x; });
  }
  int used;
  if constexpr (L::kComposites) {
    Accumulator<Lanes> accumulators[Tile::kCells];
    used = composite(splats, list, p.settings, tile, accumulators,
                     [](int, Lanes, const Splat&, int) {});
    Lanes loss = 0.f;
    for (int cell = 0; cell < Tile::kCells; ++cell) {
      const Lanes root = select(tile.inside(cell), roots[cell], Lanes(0.f));
      loss = loss + states[cell].compare(accumulators[cell], root, p.settings);
    }
    p.losses.at(tile.index, list.y / kLossHeight, list.x / kLossWidth) =
        lane_totals(loss, loss, loss, loss)[0];
  } else {
    used = forward(splats, list, p.settings, tile);
  }
  for (int cell = 0; cell < Tile::kCells; ++cell)
    states[cell].start(roots[cell], p.settings, tile.pixels[cell]);
  return used;
}

template <class L>
void sum_tile(const Context& context, const Moments& p, const Splat* splats, const TileList& list,
              float* partials) {
  if (!list.length && !L::kComposites) return;
  TileState tile(p, list);
  BackwardPixel<L, Lanes> states[Tile::kCells];
  const RasterSettings settings = p.settings;
  const int used = first_pass(p, splats, list, tile, states);
  charge(context, Stage::kBlend);
  for (int position = used - 1; position >= 0; --position) {
    // In order of depth, the splats and their sums lie anywhere in memory.
    if (position >= kAhead) {
      const int index = list.order[position - kAhead].index, slot = list.slots[index];
      prefetch_to_write<L>(p.sums, slot);
      if (partials) prefetch_to_write<L>(partials, index);
      __builtin_prefetch(&splats[slot].conic), __builtin_prefetch(&splats[slot].depth);
    }
    uint64_t cells = list.spare[position].cells;
    if (!cells) continue;
    const int index = list.order[position].index, slot = list.slots[index];
    const Splat splat = splats[slot];
    const bool alone = in_one_tile(splat), partial = partials && !alone;
    float* out =
        partial ? partials + size_t(index) * L::kStride : p.sums + size_t(slot) * L::kStride;
    const Conic<Lanes> conic = broadcast(splat.conic);

    Lanes sums[L::kStride];
    sum_row(splat, conic, position, settings, tile, states, cells, true, sums);
    while (cells) sum_row(splat, conic, position, settings, tile, states, cells, false, sums);

    POPTIMAL_UNROLL
    for (int i = L::kSums; i < L::kStride; ++i) sums[i] = 0.f;
    static constexpr float kZeros[L::kStride] = {};
    const float* const sources[2] = {out, kZeros};  // a branch here could not be foreseen
    const float* before = sources[alone | partial];
    POPTIMAL_UNROLL
    for (int i = 0; i < L::kSums; i += 4)
      store_quad(out + i, load_quad(before + i) +
                              lane_totals(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]));
    std::fill(out + divide_up(L::kSums, 4) * 4, out + L::kStride, 0.f);
    list.slots[index] = partial ? ~slot : slot;
  }
  charge(context, Stage::kMoments);
}

}  // namespace

void sum_tile(const Context& context, const Moments& p, const Splat* splats, const TileList& list,
              float* partials) {
  with_layout(p.layout,
              [&](auto layout) { sum_tile<decltype(layout)>(context, p, splats, list, partials); });
}

}  // namespace poptimal::POPTIMAL_ISA
