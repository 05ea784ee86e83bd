// Bins a batch's splats into tile lists, and shares the tiles out among the threads.
//
// Tiles are taken in rounds of as many as the workspace holds lists for. A splat's sums are always
// added tile by tile in raster order: directly by a lone thread, and otherwise from partial sums
// that are merged after the round. So no bit depends on the threads or on the memory budget.
#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

// A part is a run of slots that one thread bins and merges.
constexpr int kMaxParts = 16;

// More lists at a time than this only push one another out of the cache.
constexpr int64_t kRoundEntries = 1 << 21;

struct Bins {
  int parts, tiles;
  int64_t capacity;  // entries in a round of more than one tile
  Splat* splats;
  int* cursors;  // [parts, tiles]: first a count, then where the part's entries end
  int *lengths, *starts, *schedule;  // [tiles]
  int* slots;
  SortKey* order;
  Spare* spare;
  float* partials;  // [capacity, stride]

  Bins(const Context& context, const Extent& extent, int stride, int64_t capacity, Workspace& space)
      : parts(std::min(context.threads, kMaxParts)),
        tiles(extent.views * Tile::per_view(extent)),
        capacity(capacity) {
    // One tile's list can hold every splat.
    const size_t longest = std::max<int64_t>(capacity, extent.splats);
    splats = space.take<Splat>(extent.splats);
    cursors = space.take<int>(size_t(parts) * tiles);
    lengths = space.take<int>(tiles);
    starts = space.take<int>(tiles);
    schedule = space.take<int>(tiles);
    slots = space.take<int>(longest);
    order = space.take<SortKey>(longest);
    spare = space.take<Spare>(longest);
    partials = space.take<float>(context.threads > 1 ? capacity * stride : 0);
  }
};

size_t bytes_for(const Context& context, const Extent& extent, int stride, int64_t capacity) {
  Workspace sizing;
  Bins(context, extent, stride, capacity, sizing);
  return sizing.used();
}

// Each round scans every splat, so a round is never allowed to get very small.
int64_t capacity_within(const Context& context, const Extent& extent, int stride, size_t bytes) {
  int64_t capacity = std::min(extent.entries, std::max<int64_t>(kRoundEntries, extent.splats));
  const int64_t least = std::min<int64_t>(capacity, extent.splats / 8 + 1024);
  while (capacity > least && bytes_for(context, extent, stride, capacity) > bytes)
    capacity = std::max(least, capacity / 2);
  return capacity;
}

int part_start(const Batch& batch, const Bins& bins, int part) {
  return int64_t(batch.extent.splats) * part / bins.parts;
}

// Calls visit(tile, slot) for the part's entries in the tiles [first, end).
template <class Visit>
POPTIMAL_INLINE void for_each_entry(const Batch& batch, const Bins& bins, int part, int first,
                                    int end, Visit visit) {
  const int across = Tile::across(batch.extent), per_view = Tile::per_view(batch.extent);
  const int low = part_start(batch, bins, part), high = part_start(batch, bins, part + 1);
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

// Fills the lists of as many tiles from `first` on as fit, and returns where they end.
int fill_lists(const Context& context, const Batch& batch, const Bins& bins, int first) {
  int end = first, filled = 0;
  do {
    bins.starts[end] = filled;
    for (int part = 0; part < bins.parts; ++part)
      filled += std::exchange(bins.cursors[size_t(part) * bins.tiles + end], filled);
    ++end;
  } while (end < bins.tiles && int64_t(filled) + bins.lengths[end] <= bins.capacity);
  parallel_for(context, Stage::kBin, bins.parts, [&](int part) {
    int* cursors = bins.cursors + size_t(part) * bins.tiles;
    for_each_entry(batch, bins, part, first, end,
                   [&](int tile, int slot) { bins.slots[cursors[tile]++] = slot; });
  });
  return end;
}

// Calls work(list, start) for the tiles [first, end): longest first if `shared`, else in order.
template <class Work>
void for_each_tile(const Context& context, const Batch& batch, const Bins& bins, int first, int end,
                   bool shared, Work work) {
  for (int tile = first; tile < end; ++tile) bins.schedule[tile] = tile;
  // Lists within a factor of two stay in raster order, in which neighbours share splats.
  const auto rank = [&](int tile) {
    return std::pair(__builtin_clz(bins.lengths[tile] | 1), tile);
  };
  if (shared)
    std::sort(bins.schedule + first, bins.schedule + end,
              [&](int a, int b) { return rank(a) < rank(b); });
  // Each thread keeps one warm place to sort in, if there is room for that.
  const int64_t longest = *std::max_element(bins.lengths + first, bins.lengths + end);
  const bool own_places = !shared || longest * context.threads <= bins.capacity;
  const int across = Tile::across(batch.extent), per_view = Tile::per_view(batch.extent);
  parallel_for(context, Stage::kBlend, end - first, [&](int i) {
    const int tile = bins.schedule[first + i], start = bins.starts[tile];
    const int sorting = own_places ? longest * thread_number() : start;
    const TileList list{
        tile / per_view,     tile % across * Tile::kWidth, tile % per_view / across * Tile::kHeight,
        bins.lengths[tile],  bins.slots + start,           bins.order + sorting,
        bins.spare + sorting};
    sort_by_depth(list, bins.splats);
    charge(context, Stage::kSort);
    work(list, start);
    charge(context, Stage::kBlend);
  });
}

// Sums that are set, not added to, need only say so far that no pixel blends their splat.
void clear_sums(const Context& context, const Moments& p, const Bins& bins) {
  // One run for each thread: two that touch the same fresh huge page would both have it cleared.
  parallel_for(context, Stage::kMoments, bins.parts, [&](int part) {
    const int end = part_start(p, bins, part + 1);
    for (int slot = part_start(p, bins, part); slot < end; ++slot) {
      float* sums = p.sums + size_t(slot) * p.stride;
      sums[0] = 0.f;
      if (!in_one_tile(bins.splats[slot])) std::fill_n(sums, p.stride, 0.f);
    }
  });
}

void merge_partials(const Context& context, const Moments& p, const Bins& bins, int first,
                    int end) {
  parallel_for(context, Stage::kMoments, bins.parts, [&](int part) {
    const int* ends = bins.cursors + size_t(part) * bins.tiles;
    const int* starts = part ? ends - bins.tiles : bins.starts;
    for (int tile = first; tile < end; ++tile) {
      for (int entry = starts[tile]; entry < ends[tile]; ++entry) {
        if (bins.slots[entry] >= 0) continue;
        float* sums = p.sums + size_t(~bins.slots[entry]) * p.stride;
        const float* partial = bins.partials + size_t(entry) * p.stride;
        for (int i = 0; i < p.stride; i += 4)
          store_quad(sums + i, load_quad(sums + i) + load_quad(partial + i));
      }
    }
  });
}

// Projects and bins the batch, and calls round(bins, first, end, shared) for each round of tiles.
template <class Round>
void for_each_round(const Context& context, const Batch& batch, int stride, int* radii,
                    Workspace& workspace, Round round) {
  const int64_t capacity = capacity_within(context, batch.extent, stride, workspace.bytes());
  const Bins bins(context, batch.extent, stride, capacity, workspace);
  project_splats(context, batch, bins.splats, radii);
  count_entries(context, batch, bins);
  for (int first = 0, end; first < bins.tiles; first = end) {
    end = fill_lists(context, batch, bins, first);
    round(bins, first, end, context.threads > 1 && end - first > 1);
  }
}

}  // namespace

size_t workspace_bytes(const Context& context, const Extent& extent, int stride, size_t available) {
  return bytes_for(context, extent, stride, capacity_within(context, extent, stride, available));
}

void render(const Context& context, const Render& p, Workspace& workspace) {
  for_each_round(
      context, p, 0, p.radii, workspace, [&](const Bins& bins, int first, int end, bool shared) {
        for_each_tile(context, p, bins, first, end, shared,
                      [&](const TileList& list, int) { render_tile(p, bins.splats, list); });
      });
}

void variance(const Context& context, const Variance& p, Workspace& workspace) {
  project_factors(context, p);
  for_each_round(
      context, p, 0, nullptr, workspace, [&](const Bins& bins, int first, int end, bool shared) {
        for_each_tile(context, p, bins, first, end, shared,
                      [&](const TileList& list, int) { variance_tile(p, bins.splats, list); });
      });
}

void moments(const Context& context, const Moments& p, Workspace& workspace) {
  for_each_round(context, p, p.stride, nullptr, workspace,
                 [&](const Bins& bins, int first, int end, bool shared) {
                   if (first == 0) clear_sums(context, p, bins);
                   for_each_tile(context, p, bins, first, end, shared,
                                 [&](const TileList& list, size_t start) {
                                   sum_tile(context, p, bins.splats, list,
                                            shared ? bins.partials + start * p.stride : nullptr);
                                 });
                   if (shared) merge_partials(context, p, bins, first, end);
                 });
}

}  // namespace poptimal::POPTIMAL_ISA
