// One warp's pass over the list of its tile. A block is one warp, which owns one cell; a lane owns
// a pixel. The warp keeps only the entries whose key has its cell's bit.
#pragma once

#include <type_traits>

#include "cuda/stages.cuh"

namespace poptimal::cuda {

// A splat over one cell, in shared memory.
struct alignas(16) Staged {
  Patch<float> patch;
  int position, slot;
  float color[3], depth;
};

// blockIdx.y is the view, so the views run one after another and the sums of each stay in L2.
inline dim3 cell_grid(const Batch& batch) {
  return dim3(Tile::per_view(batch.extent) * Tile::kCells, batch.count);
}

struct Cell {
  int index;           // in the images
  int left, top;       // of the cell
  int x, y;            // of the lane's pixel
  float across, down;  // likewise, within the cell
  bool inside;
  uint32_t bit;
  const uint32_t* keys;
  const uint32_t* slots;
  int length;

  __device__ __forceinline__ Cell(const Batch& batch, const TileLists& lists, int number)
      : index(batch.index[blockIdx.y]) {
    const int tile = number / Tile::kCells, cell = number % Tile::kCells;
    const int columns = Tile::across(batch.extent);
    left = tile % columns * Tile::kWidth + cell % Tile::kColumns * Tile::kCellWidth;
    top = tile / columns * Tile::kHeight + cell / Tile::kColumns * Tile::kCellHeight;
    x = left + threadIdx.x % Tile::kCellWidth;
    y = top + threadIdx.x / Tile::kCellWidth;
    across = threadIdx.x % Tile::kCellWidth;
    down = threadIdx.x / Tile::kCellWidth;
    const Camera& camera = batch.camera(blockIdx.y);
    inside = x < camera.width && y < camera.height;
    bit = 1u << cell;
    const uint32_t* start = lists.starts + blockIdx.y * Tile::per_view(batch.extent) + tile;
    keys = lists.keys + start[0];
    slots = lists.slots + start[0];
    length = start[1] - start[0];
  }

  // An entry is fetched a group before slot_of first uses it, which hides the latency.
  struct Entry {
    uint32_t key;
    int slot;
  };
  __device__ __forceinline__ Entry fetch(int position) const {
    if (position < 0 || position >= length) return {0, 0};
    return {__ldg(keys + position), int(__ldg(slots + position))};
  }
  // -1 if the entry misses this cell, or was past an end of the list.
  __device__ __forceinline__ int slot_of(Entry entry) const {
    return entry.key & bit ? entry.slot : -1;
  }

  __device__ __forceinline__ Staged stage(const Splat& splat, int position, int slot) const {
    return {Patch<float>::at(splat.conic, left + 0.5f, top + 0.5f),
            position,
            slot,
            {splat.color[0], splat.color[1], splat.color[2]},
            splat.depth};
  }
  __device__ __forceinline__ float power(const Staged& splat) const {
    return splat.patch.log2_alpha(across, down);
  }
  // 0 outside the image, and `missing` without one.
  __device__ __forceinline__ float read(const Image<float>& image, int channel,
                                        float missing) const {
    return !inside ? 0.f : image.data ? image.at(index, y, x, channel) : missing;
  }
};

// Of the lanes that hold a slot: how many there are, and how many come before this one.
struct Ranking {
  int count, rank;

  __device__ __forceinline__ explicit Ranking(int slot) {
    const uint32_t holders = __ballot_sync(kAllLanes, slot >= 0);
    count = __popc(holders);
    rank = __popc(holders & ((1u << threadIdx.x) - 1));
  }
};

// Blends front to back until every pixel has stopped, calling visit(weight, splat, pixel) for each
// visit. With nullptr for that, it reads no color. `staged` is shared memory for kWarp splats.
template <class Visit>
__device__ __forceinline__ Pixel<float, int> forward(const Cell& cell, const Splat* splats,
                                                     const RasterSettings& settings, Staged* staged,
                                                     Visit visit) {
  constexpr bool kCompositing = !std::is_null_pointer_v<Visit>;
  auto pixel = Pixel<float, int>::start(cell.inside);
  Cell::Entry next = cell.fetch(threadIdx.x);
  for (int base = 0; base < cell.length; base += kWarp) {
    const int slot = cell.slot_of(next), position = base + threadIdx.x;
    next = cell.fetch(position + kWarp);
    const Ranking ranking(slot);
    if (slot >= 0) {
      const Staged splat = cell.stage(splats[slot], position, slot);
      if constexpr (kCompositing) {
        staged[ranking.rank] = splat;
      } else {
        staged[ranking.rank].patch = splat.patch;
        staged[ranking.rank].position = position;
      }
    }
    __syncwarp();
#ifdef __CUDACC__
#pragma unroll 4  // so that the visits' loads and exponentials overlap
#endif
    for (int i = 0; i < ranking.count; ++i) {
      const Staged& splat = staged[i];
      const float weight = blend_forward(cell.power(splat), splat.position, settings, pixel);
      if constexpr (kCompositing) visit(weight, splat, pixel);
    }
    __syncwarp();
    if (!__ballot_sync(kAllLanes, pixel.is_open(settings))) break;
  }
  return pixel;
}

constexpr int kGroup = 16;

// In shared memory: the entries that the pass from the back has found and not yet staged.
struct Backlog {
  struct alignas(8) Entry {
    int position, slot;
  };
  static constexpr int kLength = 64;  // holds a scan of 32 entries on top of an unfinished group

  Entry queue[kLength];
};

// Goes back over what `forward` blended, and calls work() with each kGroup splats in group[].splat.
// Their `slot` is target(splat, slot). The last group is padded with splats that no pixel blends.
template <class Row, class Target, class Work>
__device__ __forceinline__ void backward(const Cell& cell, const Splat* splats, int last,
                                         Backlog& backlog, Row* group, Target target, Work work) {
  const int lane = threadIdx.x;
  int unread = last + 1;
  for (int step = kWarp / 2; step; step /= 2)
    unread = max(unread, __shfl_xor_sync(kAllLanes, unread, step));
  Cell::Entry next = cell.fetch(unread - 1 - lane);
  unsigned head = 0;
  for (int queued = 0;; queued -= kGroup, head += kGroup) {
    for (; queued < kGroup && unread > 0; unread -= kWarp) {
      const int slot = cell.slot_of(next), position = unread - 1 - lane;
      next = cell.fetch(position - kWarp);
      const Ranking ranking(slot);
      if (slot >= 0)
        backlog.queue[(head + queued + ranking.rank) % Backlog::kLength] = {position, slot};
      queued += ranking.count;
    }
    if (queued <= 0) return;
    __syncwarp();
    if (lane < kGroup) {
      Staged staged{{}, INT32_MAX, -1, {}, 0.f};
      if (lane < queued) {
        const Backlog::Entry entry = backlog.queue[(head + lane) % Backlog::kLength];
        const Splat splat = splats[entry.slot];
        staged = cell.stage(splat, entry.position, target(splat, entry.slot));
      }
      group[lane].splat = staged;
    }
    __syncwarp();
    work();
  }
}

}  // namespace poptimal::cuda
