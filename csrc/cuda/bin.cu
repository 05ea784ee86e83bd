// Bins and sorts. Splats are sorted by depth, their entries are written in that order, and a stable
// sort by tile then needs only the tile's bits. The cull has counted everything, so the host
// never waits. No atomics.
#include <algorithm>

#include "cuda/stages.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 256;

SortBuffers take_sort_buffers(Workspace& space, size_t count) {
  return {space.take<uint32_t>(count), space.take<uint32_t>(count), space.take<int>(count),
          space.take<int>(count)};
}

struct Bins {
  Extent extent;
  int tiles;
  Splat* splats;
  SortBuffers by_depth, by_tile;
  int* ends;    // [splats]: where the entries of each splat end, in depth order
  int* starts;  // [tiles + 1]
  size_t scratch_bytes;
  char* scratch;
  float* partials = nullptr;
  int* first_entries = nullptr;

  Bins(const Context& context, const Extent& extent, int stride, Workspace& space)
      : extent(extent),
        tiles(extent.views * Tile::per_view(extent)),
        splats(space.take<Splat>(extent.splats)),
        by_depth(take_sort_buffers(space, extent.splats)),
        by_tile(take_sort_buffers(space, extent.entries)),
        ends(space.take<int>(extent.splats)),
        starts(space.take<int>(tiles + 1)),
        scratch_bytes(
            std::max(sort_scratch_bytes(extent.splats), sort_scratch_bytes(extent.entries))),
        scratch(space.take<char>(scratch_bytes)) {
    if (!context.ordered || !stride) return;
    partials = space.take<float>(extent.entries * stride);
    first_entries = space.take<int>(extent.splats);
  }
};

// The first i in [0, count) for which above(i) holds, or count.
template <class Above>
__device__ __forceinline__ int first_above(int count, Above above) {
  int low = 0;
  while (count > 0) {
    const int half = count / 2;
    if (above(low + half)) {
      count = half;
    } else {
      low += half + 1;
      count -= half + 1;
    }
  }
  return low;
}

// A thread owns a splat, in depth order.
__global__ void __launch_bounds__(kThreads) count_kernel(Bins p) {
  const int rank = blockIdx.x * kThreads + threadIdx.x;
  if (rank >= p.extent.splats) return;
  p.ends[rank] = count_entries(p.splats[p.by_depth.values[rank]]);
}

struct Emit : Bins {
  int first_slot[kMaxBatchViews + 1];
};

// A thread owns an entry, so that a huge splat does not stall a warp.
__global__ void __launch_bounds__(kThreads) emit_kernel(Emit p) {
  const int entry = blockIdx.x * kThreads + threadIdx.x;
  if (entry >= p.extent.entries) return;
  const int rank = first_above(p.extent.splats - 1, [&](int i) { return p.ends[i] > entry; });
  const int slot = p.by_depth.values[rank];
  int view = 0;
  POPTIMAL_UNROLL
  for (int i = 1; i < kMaxBatchViews; ++i) view += i < p.extent.views && p.first_slot[i] <= slot;

  const Splat splat = p.splats[slot];
  const Box<int> box = Tile::tiles_under(splat.box);
  const int index = entry - (rank ? p.ends[rank - 1] : 0), columns = box.right - box.left + 1;
  const int x = box.left + index % columns, y = box.top + index / columns;
  const Box<float> pixels{float(splat.box.left), float(splat.box.top), float(splat.box.right),
                          float(splat.box.bottom)};
  uint32_t cells = 0;
  for_each_span<Tile>(splat.conic, pixels, x * Tile::kWidth, y * Tile::kHeight,
                      [&](int row, float first, float end) {
                        cells |= ((1u << int(end)) - (1u << int(first))) << row * Tile::kColumns;
                      });
  const uint32_t tile = view * Tile::per_view(p.extent) + y * Tile::across(p.extent) + x;
  p.by_tile.keys[entry] = tile << kCellBits | cells;
  p.by_tile.values[entry] = slot;
  if (p.first_entries && index == 0) p.first_entries[slot] = entry;
}

// A thread owns a tile.
__global__ void __launch_bounds__(kThreads) start_kernel(Bins p) {
  const uint32_t tile = blockIdx.x * kThreads + threadIdx.x;
  if (tile > uint32_t(p.tiles)) return;
  p.starts[tile] =
      first_above(p.extent.entries, [&](int i) { return p.by_tile.keys[i] >> kCellBits >= tile; });
}

}  // namespace

size_t workspace_bytes(const Context& context, const Extent& extent, int stride, size_t) {
  if (extent.entries > kMaxCount || int64_t(extent.views) * Tile::per_view(extent) > kMaxTiles)
    return kTooLarge;
  const OnDevice device(context);
  Workspace sizing;
  Bins(context, extent, stride, sizing);
  return sizing.used();
}

TileLists bin(const Context& context, const Batch& batch, int stride, int* radii,
              Workspace& workspace) {
  Bins bins(context, batch.extent, stride, workspace);
  const int splats = batch.extent.splats, entries = batch.extent.entries;
  if (splats > 0) {
    project_splats(context, batch, bins.splats, bins.by_depth, radii);
    sort_pairs(context, bins.by_depth, splats, 0, 31, bins.scratch, bins.scratch_bytes);
    launch(context, count_kernel, divide_up(splats, kThreads), kThreads, 0, bins);
    inclusive_sum(context, bins.ends, splats, bins.scratch, bins.scratch_bytes);
    Emit emit{bins, {}};
    std::copy_n(batch.first_slot, batch.count + 1, emit.first_slot);
    launch(context, emit_kernel, divide_up(entries, kThreads), kThreads, 0, emit);
    int tile_bits = 1;
    while (1 << tile_bits < bins.tiles) ++tile_bits;
    sort_pairs(context, bins.by_tile, entries, kCellBits, kCellBits + tile_bits, bins.scratch,
               bins.scratch_bytes);
  }
  launch(context, start_kernel, bins.tiles / kThreads + 1, kThreads, 0, bins);
  return {bins.splats, bins.by_tile.keys, bins.by_tile.values,
          bins.starts, bins.partials,     bins.first_entries};
}

}  // namespace poptimal::cuda
