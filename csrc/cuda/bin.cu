// Bins and sorts. Splats are sorted by view and depth, their entries are written in that order, and
// a stable sort by tile then needs only the tile's bits. With a view's splats together, the gathers
// in between stay within one view's memory. The cull has counted everything, so the host never
// waits. No atomics.
#include <algorithm>

#include "cuda/stages.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kThreads = 256;

// Each array's two buffers are adjacent, so an offset can say which of them holds the result.
SortBuffers take_sort_buffers(Workspace& space, size_t count) {
  const size_t half = divide_up<size_t>(count, 64) * 64;
  uint32_t *keys = space.take<uint32_t>(2 * half), *values = space.take<uint32_t>(2 * half);
  return keys ? SortBuffers{keys, keys + half, values, values + half} : SortBuffers{};
}

struct Bins {
  Extent extent;
  int tiles;
  // What the pixel kernels read, which may outlive the call.
  Splat* splats;
  SortBuffers by_tile;
  const uint32_t *keys, *slots;  // both halves of by_tile
  uint32_t* starts;              // [tiles + 1]
  int* first_entries;
  // Scratch.
  SortBuffers by_depth;
  int* ends;         // [splats]: where the entries of each splat end, in sorted order
  int* first_ranks;  // for each warp of emit_kernel, the place in that order of its first splat
  size_t scratch_bytes;
  char* scratch;
  float* partials;

  Bins(const Context& context, const Extent& extent, int stride, Workspace& space, Workspace& lists)
      : extent(extent),
        tiles(extent.views * Tile::per_view(extent)),
        splats(lists.take<Splat>(extent.splats)),
        by_tile(take_sort_buffers(lists, extent.entries)),
        keys(by_tile.keys),
        slots(by_tile.values),
        starts(lists.take<uint32_t>(tiles + 1)),
        first_entries(context.ordered ? lists.take<int>(extent.splats) : nullptr),
        by_depth(take_sort_buffers(space, extent.splats)),
        ends(space.take<int>(extent.splats)),
        first_ranks(space.take<int>(divide_up<int64_t>(extent.entries, kWarp))),
        scratch_bytes(
            std::max(sort_scratch_bytes(extent.splats), sort_scratch_bytes(extent.entries))),
        scratch(space.take<char>(scratch_bytes)),
        partials(context.ordered && stride ? space.take<float>(extent.entries * stride) : nullptr) {
  }

  TileLists tile_lists() const { return {splats, keys, slots, starts, partials, first_entries}; }

  __device__ __forceinline__ int view_at(int rank) const {
    return extent.views > 1 ? by_depth.values[rank] >> kViewShift : 0;
  }
  __device__ __forceinline__ int slot_at(int rank) const {
    return by_depth.values[rank] - (uint32_t(view_at(rank)) << kViewShift);
  }
  __device__ __forceinline__ int first_entry(int rank) const { return rank ? ends[rank - 1] : 0; }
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

// A thread owns a splat, in sorted order.
__global__ void __launch_bounds__(kThreads) count_kernel(Bins p) {
  const int rank = blockIdx.x * kThreads + threadIdx.x;
  if (rank >= p.extent.splats) return;
  p.ends[rank] = count_entries(p.splats[p.slot_at(rank)]);
}

// A thread owns a splat, and tells the warps of emit_kernel that start among its entries.
__global__ void __launch_bounds__(kThreads) mark_kernel(Bins p) {
  const int rank = blockIdx.x * kThreads + threadIdx.x;
  if (rank >= p.extent.splats) return;
  const int end = divide_up(p.ends[rank], kWarp);
  for (int warp = divide_up(p.first_entry(rank), kWarp); warp < end; ++warp)
    p.first_ranks[warp] = rank;
}

// A thread owns an entry, so that a huge splat does not stall a warp. Every splat has an entry, so
// a warp's are among 32 splats, and a bit for each place where one of those ends gives every lane
// its own.
__global__ void __launch_bounds__(kThreads) emit_kernel(Bins p) {
  const int entry = blockIdx.x * kThreads + threadIdx.x, lane = threadIdx.x % kWarp,
            base = entry - lane;
  if (base >= p.extent.entries) return;
  const int first = p.first_ranks[base / kWarp];
  const int end = first + lane < p.extent.splats ? p.ends[first + lane] - base : kWarp;
  const uint32_t boundaries = warp_sum(end < kWarp ? 1u << end : 0u);
  if (entry >= p.extent.entries) return;
  const int rank = first + __popc(boundaries << (kWarp - 1 - lane));
  const int view = p.view_at(rank), slot = p.slot_at(rank);

  const Splat splat = p.splats[slot];
  const Box<int> box = Tile::tiles_under(splat.box);
  const int index = entry - p.first_entry(rank), columns = box.right - box.left + 1;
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
  p.starts[tile] = uint32_t(p.by_tile.keys - p.keys) + first_above(p.extent.entries, [&](int i) {
                     return p.by_tile.keys[i] >> kCellBits >= tile;
                   });
}

int bits_for(int count) {
  int bits = 1;
  while (1 << bits < count) ++bits;
  return bits;
}

// After the sort by depth the keys are spent, so the values take their place for one more pass.
void sort_splats(const Context& context, Bins& bins) {
  const auto sort = [&](int first_bit, int end_bit) {
    sort_pairs(context, bins.by_depth, bins.extent.splats, first_bit, end_bit, bins.scratch,
               bins.scratch_bytes);
  };
  const auto trade = [&b = bins.by_depth] { b = {b.values, b.other_values, b.keys, b.other_keys}; };
  sort(0, 31);
  if (bins.extent.views == 1) return;
  trade();
  sort(kViewShift, 32);
  trade();
}

}  // namespace

size_t workspace_bytes(const Context& context, const Extent& extent, int stride, size_t) {
  if (extent.entries > kMaxCount || int64_t(extent.views) * Tile::per_view(extent) > kMaxTiles ||
      (extent.views > 1 && extent.splats > 1 << kViewShift))
    return kTooLarge;
  const OnDevice device(context);
  Workspace sizing;
  Bins(context, extent, stride, sizing, sizing);
  return sizing.used();
}

size_t lists_bytes(const Context& context, const Extent& extent) {
  const OnDevice device(context);
  Workspace scratch, lists;
  Bins(context, extent, 0, scratch, lists);
  return lists.used();
}

TileLists reuse_lists(const Context& context, const Batch& batch, int stride, Workspace& workspace,
                      Workspace& lists) {
  return Bins(context, batch.extent, stride, workspace, lists).tile_lists();
}

TileLists bin(const Context& context, const Batch& batch, int stride, int* radii,
              Workspace& workspace, Workspace* lists) {
  Bins bins(context, batch.extent, stride, workspace, lists ? *lists : workspace);
  const int splats = batch.extent.splats, entries = batch.extent.entries;
  if (splats > 0) {
    project_splats(context, batch, bins.splats, bins.by_depth, radii);
    sort_splats(context, bins);
    launch(context, count_kernel, divide_up(splats, kThreads), kThreads, 0, bins);
    inclusive_sum(context, bins.ends, splats, bins.scratch, bins.scratch_bytes);
    launch(context, mark_kernel, divide_up(splats, kThreads), kThreads, 0, bins);
    launch(context, emit_kernel, divide_up(entries, kThreads), kThreads, 0, bins);
    sort_pairs(context, bins.by_tile, entries, kCellBits, kCellBits + bits_for(bins.tiles),
               bins.scratch, bins.scratch_bytes);
  }
  launch(context, start_kernel, bins.tiles / kThreads + 1, kThreads, 0, bins);
  return bins.tile_lists();
}

}  // namespace poptimal::cuda
