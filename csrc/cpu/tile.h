// One tile's pixels, and the pass over them from front to back. A lane owns a pixel of a cell; the
// pixels stay in L1 while the splats stream past.
#pragma once

#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {

// A tile's values in raster order, and where a row of a cell lies in those and in a vector.
using Plane = float[Tile::kHeight][Tile::kWidth];
constexpr size_t kPartBytes = Tile::kCellWidth * sizeof(float);
POPTIMAL_INLINE float* part(Plane& plane, int cell, int row) {
  return &plane[cell / Tile::kColumns * Tile::kCellHeight + row]
               [cell % Tile::kColumns * Tile::kCellWidth];
}
POPTIMAL_INLINE float* part(Lanes& values, int row) {
  return reinterpret_cast<float*>(&values) + row * Tile::kCellWidth;
}

struct TileState {
  Lanes x[Tile::kColumns], y[Tile::kRows];  // pixel centers
  Pixel<Lanes, IntLanes> pixels[Tile::kCells];
  uint64_t open = 0;  // the cells with a pixel that has not stopped

  int index, left, top;  // of the tile in the images
  int width, height;     // of the part of it that is inside them

  TileState(const Batch& batch, const TileList& list)
      : index(batch.index[list.view]), left(list.x), top(list.y) {
    const Camera& camera = batch.camera(list.view);
    width = std::min(Tile::kWidth, int(camera.width) - left);
    height = std::min(Tile::kHeight, int(camera.height) - top);
    Floats across, down;
    for (int lane = 0; lane < kLanes; ++lane) {
      across[lane] = list.x + lane % Tile::kCellWidth + 0.5f;
      down[lane] = list.y + lane / Tile::kCellWidth + 0.5f;
    }
    for (int i = 0; i < Tile::kColumns; ++i) x[i] = across + float(i * Tile::kCellWidth);
    for (int i = 0; i < Tile::kRows; ++i) y[i] = down + float(i * Tile::kCellHeight);
    for (int cell = 0; cell < Tile::kCells; ++cell) {
      pixels[cell] = Pixel<Lanes, IntLanes>::start(inside(cell));
      open |= uint64_t(lane_bits(inside(cell)) != 0) << cell;
    }
  }

  POPTIMAL_INLINE Mask inside(int cell) const {
    return (x[cell % Tile::kColumns] < float(left + width)) &
           (y[cell / Tile::kColumns] < float(top + height));
  }

  // Calls set(cell, values) for every cell, with 0 outside the image and `missing` without one.
  template <class Set>
  POPTIMAL_INLINE void read(const Image<float>& image, int channel, float missing, Set set) const {
    if (!image.data) {
      for (int cell = 0; cell < Tile::kCells; ++cell) set(cell, Lanes(missing));
      return;
    }
    Plane plane = {};
    const int64_t step = image.strides[2];
    for (int row = 0; row < height; ++row) {
      const float* from = &image.at(index, top + row, left, channel);
      for (int column = 0; column < width; ++column) plane[row][column] = from[column * step];
    }
    for (int cell = 0; cell < Tile::kCells; ++cell) {
      Lanes values;
      for (int row = 0; row < Tile::kCellHeight; ++row)
        std::memcpy(part(values, row), part(plane, cell, row), kPartBytes);
      set(cell, values);
    }
  }

  // Rows of a tile lie too far apart for the processor to see them coming.
  POPTIMAL_INLINE void prefetch(const Image<float>& image) const {
    for (int row = 0; image.data && row < height; ++row) {
      const float* last = &image.at(index, top + row, left + width - 1);
      for (int64_t back = 0; back < width * std::min<int64_t>(image.strides[2], 4); back += 16)
        __builtin_prefetch(last - back, 1);
    }
  }

  // Writes get(cell, channel) to the pixels that are inside the image, if there is one.
  template <int Channels = 1, class Get>
  POPTIMAL_INLINE void write(const Image<float>& image, Get get) const {
    if (!image.data) return;
    Plane planes[Channels];
    for (int c = 0; c < Channels; ++c) {
      for (int cell = 0; cell < Tile::kCells; ++cell) {
        Lanes values = get(cell, c);
        for (int row = 0; row < Tile::kCellHeight; ++row)
          std::memcpy(part(planes[c], cell, row), part(values, row), kPartBytes);
      }
    }
    const int64_t step = image.strides[2], apart = image.strides[3];
    for (int row = 0; row < height; ++row) {
      float* to = &image.at(index, top + row, left);
      const auto copy = [&](int count, int64_t step, int64_t apart) POPTIMAL_LAMBDA {
        for (int column = 0; column < count; ++column)
          for (int c = 0; c < Channels; ++c) to[column * step + c * apart] = planes[c][row][column];
      };
      // With constants for the usual cases, the compiler copies by vectors.
      if (width == Tile::kWidth && step == Channels && (Channels == 1 || apart == 1))
        copy(Tile::kWidth, Channels, 1);
      else
        copy(width, step, apart);
    }
  }

  POPTIMAL_INLINE Whitened<Lanes> offsets(const Conic<Lanes>& conic, unsigned cell) const {
    return whiten(conic, x[cell % Tile::kColumns], y[cell / Tile::kColumns]);
  }

  void close_stopped_cells(uint64_t cells, const RasterSettings& settings) {
    for (; cells; cells &= cells - 1) {
      const int cell = __builtin_ctzll(cells);
      const bool stopped = !lane_bits(pixels[cell].is_open(settings));
      open &= ~(uint64_t(stopped) << cell);
    }
  }
};

POPTIMAL_INLINE Conic<Lanes> broadcast(const Conic<float>& s) {
  return {s.x, s.y, s.xx, s.xy, s.yy, s.log2_opacity};
}

// The cells that each of kLanes splats reaches. Here a lane owns a splat.
inline void find_cells(const Splat* splats, const int* slots, const TileList& list,
                       uint64_t* cells) {
  Lanes record[8];
  Rows(reinterpret_cast<const float*>(splats), kSplatFloats, slots).load(0, 8, record);
  const Conic<Lanes> conic{record[0], record[1], record[2], record[3], record[4], record[5]};
  const Integers low = (Integers)record[6].v, high = (Integers)record[7].v;
  const Box<Lanes> box{to_floats(low & 0xffff), to_floats(low >> 16), to_floats(high & 0xffff),
                       to_floats(high >> 16)};
  typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
  Bits halves[2] = {};
  for_each_span<Tile>(
      conic, box, list.x, list.y, [&](int row, Lanes first, Lanes end) POPTIMAL_LAMBDA {
        const Bits bits = (Bits)((1 << to_integers(end)) - (1 << to_integers(first)));
        halves[row / 4] |= bits << row % 4 * Tile::kColumns;
      });
  for (int lane = 0; lane < kLanes; ++lane)
    cells[lane] = halves[0][lane] | uint64_t(halves[1][lane]) << 32;
}

// Calls visit(cell, weight, splat, position) for each visit of a cell. Returns how much of the list
// it used, and leaves the cells that each of those entries visited in list.spare.
template <class Visit>
POPTIMAL_INLINE int forward(const Splat* splats, const TileList& list,
                            const RasterSettings settings, TileState& tile, Visit visit) {
  constexpr int kGroup = 32;  // entries between checks for cells that have stopped
  int position = 0;
  while (position < list.length && tile.open) {
    const int count = std::min(kGroup, list.length - position);
    int slots[kGroup];
    uint64_t reached[kGroup], visited = 0;
    for (int i = 0; i < count; ++i) slots[i] = list.slots[list.order[position + i].index];
    pad_ids(slots, count);
    for (int i = position + kGroup; i < std::min(position + 2 * kGroup, list.length); ++i)
      __builtin_prefetch(splats + list.slots[list.order[i].index]);
    for (int i = 0; i < count; i += kLanes) find_cells(splats, slots + i, list, reached + i);

    const uint64_t open = tile.open;
    for (int i = 0; i < count; ++i, ++position) {
      const Splat& splat = splats[slots[i]];
      const Conic<Lanes> conic = broadcast(splat.conic);
      const uint64_t cells = reached[i] & open;
      for (uint64_t left = cells; left; left &= left - 1) {
        const unsigned cell = __builtin_ctzll(left);
        const Lanes power = log2_alpha(conic, tile.offsets(conic, cell));
        visit(cell, blend_forward(power, IntLanes(position), settings, tile.pixels[cell]), splat,
              position);
      }
      list.spare[position].cells = cells;
      visited |= cells;
    }
    tile.close_stopped_cells(visited, settings);
  }
  return position;
}

// Only the transmittances.
inline int forward(const Splat* splats, const TileList& list, const RasterSettings& settings,
                   TileState& tile) {
  return forward(splats, list, settings, tile, [](int, Lanes, const Splat&, int) {});
}

// The image, over the background.
template <class Also>
POPTIMAL_INLINE int composite(const Splat* splats, const TileList& list,
                              const RasterSettings& settings, TileState& tile,
                              Accumulator<Lanes>* accumulators, Also also) {
  const int used =
      forward(splats, list, settings, tile,
              [&](int cell, Lanes weight, const Splat& splat, int position) POPTIMAL_LAMBDA {
                accumulators[cell].add(weight, splat.color, splat.depth);
                also(cell, weight, splat, position);
              });
  for (int cell = 0; cell < Tile::kCells; ++cell)
    accumulators[cell].finish(tile.pixels[cell].transmittance, settings);
  return used;
}

}  // namespace poptimal::POPTIMAL_ISA
