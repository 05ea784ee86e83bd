// The pixel loops for one tile. A lane owns a pixel of a cell; the tile's pixels stay in L1 while
// the splats stream past.
//
// The first pass goes front to back, finds each pixel's transmittance and notes the cells in which
// each splat is blended. The second goes back to front over just those, and sums the moments.
#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

constexpr int kRowBits = (1 << Tile::kColumns) - 1;

struct Canvas {
  Lanes x[Tile::kColumns], y[Tile::kRows];  // pixel centres
  Pixel<Lanes, IntLanes> pixels[Tile::kCells];
  uint64_t open = 0;  // the cells with a pixel that has not stopped

  Canvas(const TileList& list, const Camera& camera) {
    Floats across, down;
    for (int lane = 0; lane < kLanes; ++lane) {
      across[lane] = list.x + lane % Tile::kCellWidth + 0.5f;
      down[lane] = list.y + lane / Tile::kCellWidth + 0.5f;
    }
    for (int i = 0; i < Tile::kColumns; ++i) x[i] = across + float(i * Tile::kCellWidth);
    for (int i = 0; i < Tile::kRows; ++i) y[i] = down + float(i * Tile::kCellHeight);
    for (int cell = 0; cell < Tile::kCells; ++cell) {
      const Mask inside =
          (x[cell % Tile::kColumns] < camera.width) & (y[cell / Tile::kColumns] < camera.height);
      pixels[cell] = {1.f, select(inside, IntLanes(kNeverStopped), IntLanes(0))};
      open |= uint64_t(lane_bits(inside) != 0) << cell;
    }
  }

  void close_stopped_cells(uint64_t cells) {
    for (; cells; cells &= cells - 1) {
      const int cell = __builtin_ctzll(cells);
      const bool stopped = !lane_bits(IntLanes(kNeverStopped - 1) < pixels[cell].stop);
      open &= ~(uint64_t(stopped) << cell);
    }
  }
};

POPTIMAL_INLINE Shape<Lanes> broadcast(const Shape<float>& s) {
  return {s.x, s.y, s.xx, s.xy, s.yy, s.log2_opacity};
}

// The cells that each of kLanes splats reaches. Here a lane owns a splat.
void find_cells(const Splat* splats, const int* slots, const TileList& list, uint64_t* cells) {
  Lanes record[8];
  Rows(reinterpret_cast<const float*>(splats), kSplatFloats, slots).load(0, 8, record);
  const Shape<Lanes> shape{record[0], record[1], record[2], record[3], record[4], record[5]};
  const Integers low = (Integers)record[6].v, high = (Integers)record[7].v;
  const Box<Lanes> box{to_floats(low & 0xffff), to_floats(low >> 16), to_floats(high & 0xffff),
                       to_floats(high >> 16)};
  typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
  Bits halves[2] = {};
  for_each_span<Tile>(
      shape, box, list.x, list.y, [&](int row, Lanes first, Lanes end) POPTIMAL_LAMBDA {
        const Bits bits = (Bits)((1 << to_integers(end)) - (1 << to_integers(first)));
        halves[row / 4] |= bits << row % 4 * Tile::kColumns;
      });
  for (int lane = 0; lane < kLanes; ++lane)
    cells[lane] = halves[0][lane] | uint64_t(halves[1][lane]) << 32;
}

// Calls paint(cell, weight, splat) for each visit of a cell. Returns how much of the list it used,
// and leaves the cells in which each of those entries is blended in list.spare.
template <class Painter>
POPTIMAL_INLINE int forward(const Splat* splats, const TileList& list, const Settings settings,
                            Canvas& canvas, Painter paint) {
  constexpr int kGroup = 32;  // entries between checks for cells that have stopped
  int position = 0;
  while (position < list.length && canvas.open) {
    const int count = std::min(kGroup, list.length - position);
    int slots[kGroup];
    uint64_t reached[kGroup], visited = 0;
    for (int i = 0; i < count; ++i) slots[i] = list.slots[list.order[position + i].index];
    pad_ids(slots, count);
    for (int i = 0; i < count; i += kLanes) find_cells(splats, slots + i, list, reached + i);

    const uint64_t open = canvas.open;
    for (int i = 0; i < count; ++i, ++position) {
      const Splat& splat = splats[slots[i]];
      const Shape<Lanes> shape = broadcast(splat.shape);
      const uint64_t cells = reached[i] & open;
      for (uint64_t left = cells; left; left &= left - 1) {
        const unsigned cell = __builtin_ctzll(left);
        const Whitened<Lanes> z =
            whiten(shape, canvas.x[cell % Tile::kColumns], canvas.y[cell / Tile::kColumns]);
        paint(
            cell,
            blend_forward(log2_alpha(shape, z), IntLanes(position), settings, canvas.pixels[cell]),
            splat);
      }
      list.spare[position].cells = cells;
      visited |= cells;
    }
    canvas.close_stopped_cells(visited);
  }
  return position;
}

template <class L>
POPTIMAL_INLINE void sum_row(const Shape<Lanes>& shape, const Lanes* colour, IntLanes position,
                             const Settings& settings, Canvas& canvas, Lanes (*behind)[3],
                             uint64_t& cells, bool first_row, Lanes* sums) {
  const unsigned row = __builtin_ctzll(cells) / Tile::kColumns, base = row * Tile::kColumns;
  unsigned columns = cells >> base & kRowBits;
  cells ^= uint64_t(columns) << base;
  RowSums<L, Lanes> row_sums;
  Whitened<Lanes> z;
  const auto visit = [&](bool first) POPTIMAL_LAMBDA {
    const unsigned column = __builtin_ctz(columns), cell = base + column;
    columns &= columns - 1;
    z = whiten(shape, canvas.x[column], canvas.y[row]);
    row_sums.add(blend_backward(log2_alpha(shape, z), position, colour, settings,
                                canvas.pixels[cell], behind[cell]),
                 z.z1, first);
  };
  visit(true);
  while (columns) visit(false);
  row_sums.fold(z.z2, first_row, sums);
}

template <class L>
void backward(const Moments& p, const Splat* splats, const TileList& list, int used, Canvas& canvas,
              float* partials) {
  const Settings settings = p.settings;
  Lanes behind[Tile::kCells][3];
  for (auto& cell : behind)
    for (int c = 0; c < 3; ++c) cell[c] = settings.background[c];

  for (int position = used - 1; position >= 0; --position) {
    uint64_t cells = list.spare[position].cells;
    if (!cells) continue;
    const int index = list.order[position].index, slot = list.slots[index];
    float* out =
        partials ? partials + size_t(index) * L::kStride : p.sums + size_t(slot) * L::kStride;
    for (int i = 0; i < L::kSums; i += 16) __builtin_prefetch(out + i, 1);
    const Splat& splat = splats[slot];
    const Shape<Lanes> shape = broadcast(splat.shape);
    const Lanes colour[3] = {splat.colour[0], splat.colour[1], splat.colour[2]};

    Lanes sums[L::kStride];
    sum_row<L>(shape, colour, position, settings, canvas, behind, cells, true, sums);
    while (cells) sum_row<L>(shape, colour, position, settings, canvas, behind, cells, false, sums);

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

void paint_tile(const Render& p, const Splat* splats, const TileList& list) {
  Canvas canvas(list, p.cameras[list.view]);
  Paint<Lanes> paints[Tile::kCells];
  forward(splats, list, p.settings, canvas,
          [&](int cell, Lanes weight, const Splat& splat)
              POPTIMAL_LAMBDA { paints[cell].add(weight, splat.colour, splat.depth); });
  for (int cell = 0; cell < Tile::kCells; ++cell)
    paints[cell].finish(canvas.pixels[cell].transmittance, p.settings);

  const int width = std::min(Tile::kWidth, p.extent.width - list.x);
  const int height = std::min(Tile::kHeight, p.extent.height - list.y);
  for (int y = 0; y < height; ++y) {
    size_t at = (size_t(list.view) * p.extent.height + list.y + y) * p.extent.width + list.x;
    for (int x = 0; x < width; ++x, ++at) {
      const int cell = y / Tile::kCellHeight * Tile::kColumns + x / Tile::kCellWidth;
      const int lane = y % Tile::kCellHeight * Tile::kCellWidth + x % Tile::kCellWidth;
      for (int c = 0; c < 3; ++c) p.colour[3 * at + c] = paints[cell].colour[c].v[lane];
      p.depth[at] = paints[cell].depth.v[lane];
      p.alpha[at] = 1.f - canvas.pixels[cell].transmittance.v[lane];
    }
  }
}

void sum_tile(const Moments& p, const Splat* splats, const TileList& list, float* partials) {
  if (!list.length) return;
  Canvas canvas(list, p.cameras[list.view]);
  const int used = forward(splats, list, p.settings, canvas, [](int, Lanes, const Splat&) {});
  if (p.stride == ShortLayout::kStride)
    backward<ShortLayout>(p, splats, list, used, canvas, partials);
  else
    backward<FullLayout>(p, splats, list, used, canvas, partials);
}

}  // namespace poptimal::POPTIMAL_ISA
