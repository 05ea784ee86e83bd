// Bins a batch's splats into tile lists.
#include "cpu/bin.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

// Of Bins::parts.
constexpr int kMaxParts = 16;

// More lists at a time than this only push one another out of the cache.
constexpr int64_t kRoundEntries = 1 << 21;

size_t bytes_for(const Context& context, const Extent& extent, int stride, int64_t capacity) {
  Workspace sizing;
  Bins(context, extent, stride, capacity, sizing, nullptr);
  return sizing.used();
}

// Calls visit(tile, slot) for the part's entries in the tiles [first, end).
template <class Visit>
POPTIMAL_INLINE void for_each_entry(const Batch& batch, const Bins& bins, int part, int first,
                                    int end, Visit visit) {
  const int across = Tile::across(batch.extent), per_view = Tile::per_view(batch.extent);
  const int low = bins.part_start(batch, part), high = bins.part_start(batch, part + 1);
  for (int view = first / per_view; view * per_view < end; ++view) {
    const int base = view * per_view;
    const int top = std::max(first - base, 0) / across, bottom = (end - 1 - base) / across;
    const int last = std::min(high, batch.first_slot[view + 1]);
    for (int slot = std::max(low, batch.first_slot[view]); slot < last; ++slot) {
      const Box<int> box = Tile::tiles_under(bins.splats[slot].box);
      for (int y = std::max(box.top, top); y <= std::min(box.bottom, bottom); ++y) {
        const int row = base + y * across, stop = std::min(row + box.right + 1, end);
        for (int tile = std::max(row + box.left, first); tile < stop; ++tile) visit(tile, slot);
      }
    }
  }
}

}  // namespace

Bins::Bins(const Context& context, const Extent& extent, int stride, int64_t capacity,
           Workspace& space, Workspace* kept)
    : parts(std::min(context.threads, kMaxParts)),
      tiles(extent.views * Tile::per_view(extent)),
      capacity(capacity),
      is_kept(kept) {
  // One tile's list can hold every splat.
  const size_t longest = std::max<int64_t>(capacity, extent.splats),
               listed = kept ? extent.entries : longest;
  Workspace& lists = kept ? *kept : space;
  splats = lists.take<Splat>(extent.splats);
  cursors = lists.take<int>(size_t(parts) * tiles);
  lengths = lists.take<int>(tiles);
  starts = lists.take<int>(tiles);
  slots = lists.take<int>(listed);
  order = lists.take<SortKey>(listed);
  schedule = space.take<int>(tiles);
  spare = space.take<Spare>(longest);
  partials = space.take<float>(context.threads > 1 ? capacity * stride : 0);
}

int Bins::round_end(int first) const {
  int end = first + 1;
  for (int64_t filled = lengths[first]; end < tiles && (filled += lengths[end]) <= capacity;) ++end;
  return end;
}

// Each round scans every splat, so a round is never allowed to get very small.
int64_t capacity_within(const Context& context, const Extent& extent, int stride, size_t bytes) {
  int64_t capacity = std::min(extent.entries, std::max<int64_t>(kRoundEntries, extent.splats));
  const int64_t least = std::min<int64_t>(capacity, extent.splats / 8 + 1024);
  while (capacity > least && bytes_for(context, extent, stride, capacity) > bytes)
    capacity = std::max(least, capacity / 2);
  return capacity;
}

void count_entries(const Context& context, const Batch& batch, const Bins& bins) {
  parallel_for(context, Stage::kBin, bins.parts, [&](int part) {
    int* counts = bins.cursors + size_t(part) * bins.tiles;
    std::fill_n(counts, bins.tiles, 0);
    for_each_entry(batch, bins, part, 0, bins.tiles, [&](int tile, int) { ++counts[tile]; });
  });
  std::fill_n(bins.lengths, bins.tiles, 0);
  for (int part = 0; part < bins.parts; ++part)
    for (int tile = 0; tile < bins.tiles; ++tile)
      bins.lengths[tile] += bins.cursors[size_t(part) * bins.tiles + tile];
}

void fill_lists(const Context& context, const Batch& batch, const Bins& bins, int first, int end) {
  for (int tile = first, filled = 0; tile < end; ++tile) {
    bins.starts[tile] = filled;
    for (int part = 0; part < bins.parts; ++part)
      filled += std::exchange(bins.cursors[size_t(part) * bins.tiles + tile], filled);
  }
  parallel_for(context, Stage::kBin, bins.parts, [&](int part) {
    int* cursors = bins.cursors + size_t(part) * bins.tiles;
    for_each_entry(batch, bins, part, first, end,
                   [&](int tile, int slot) { bins.slots[cursors[tile]++] = slot; });
  });
}

size_t workspace_bytes(const Context& context, const Extent& extent, int stride, size_t available) {
  return bytes_for(context, extent, stride, capacity_within(context, extent, stride, available));
}

size_t lists_bytes(const Context& context, const Extent& extent) {
  if (extent.entries > kMaxCount) return kTooLarge;
  Workspace scratch, lists;
  Bins(context, extent, 0, 0, scratch, &lists);
  return lists.used();
}

}  // namespace poptimal::POPTIMAL_ISA
