// The operations that pass over pixels. Each shares a batch's tiles out among the threads.
//
// A splat's sums are always added tile by tile in raster order: directly by a lone thread, and
// otherwise from partial sums that are merged after the round. So no bit depends on the threads or
// on the memory budget.
#include "cpu/bin.h"
#include "pose_operations.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

// The tiles [first, end).
struct Round {
  const Bins& bins;
  int first, end;
  bool shared;  // among threads
  bool is_sorted;
};

// Calls work(list, start) for a round's tiles, longest first if they are shared. `start` counts
// entries from the round's first.
template <class Work>
void for_each_tile(const Context& context, const Batch& batch, const Round& round, Work work) {
  const Bins& bins = round.bins;
  const int first = round.first, end = round.end;
  for (int tile = first; tile < end; ++tile) bins.schedule[tile] = tile;
  // Lists within a factor of two stay in raster order, in which neighbours share splats.
  const auto rank = [&](int tile) {
    return std::pair(__builtin_clz(bins.lengths[tile] | 1), tile);
  };
  if (round.shared)
    std::sort(bins.schedule + first, bins.schedule + end,
              [&](int a, int b) { return rank(a) < rank(b); });
  // Each thread keeps one warm place to sort in, if there is room for that.
  const int64_t longest = *std::max_element(bins.lengths + first, bins.lengths + end);
  const bool own_places = !round.shared || longest * context.threads <= bins.capacity;
  const int across = Tile::across(batch.extent), per_view = Tile::per_view(batch.extent);
  parallel_for(context, Stage::kBlend, end - first, [&](int i) {
    const int tile = bins.schedule[first + i], start = bins.starts[tile];
    const int in_round = start - bins.starts[first];
    const int sorting = own_places ? longest * thread_number() : in_round;
    const TileList list{tile / per_view,
                        tile % across * Tile::kWidth,
                        tile % per_view / across * Tile::kHeight,
                        bins.lengths[tile],
                        bins.slots + start,
                        bins.order + (bins.is_kept ? start : sorting),
                        bins.spare + sorting};
    if (!round.is_sorted) sort_by_depth(list, bins.splats);
    charge(context, Stage::kSort);
    work(list, in_round);
    charge(context, Stage::kBlend);
  });
}

// Sums that are set, not added to, need only say so far that no pixel blends their splat.
void clear_sums(const Context& context, const Moments& p, const Bins& bins) {
  // One run for each thread: two that touch the same fresh huge page would both have it cleared.
  parallel_for(context, Stage::kMoments, bins.parts, [&](int part) {
    const int end = bins.part_start(p, part + 1);
    for (int slot = bins.part_start(p, part); slot < end; ++slot) {
      float* sums = p.sums + size_t(slot) * p.stride;
      __builtin_prefetch(p.sums + size_t(std::min(slot + 24, end - 1)) * p.stride, 1);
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
        bins.slots[entry] = ~bins.slots[entry];
        float* sums = p.sums + size_t(bins.slots[entry]) * p.stride;
        const float* partial = bins.partials + size_t(entry - bins.starts[first]) * p.stride;
        for (int i = 0; i < p.stride; i += 4)
          store_quad(sums + i, load_quad(sums + i) + load_quad(partial + i));
      }
    }
  });
}

// Calls visit(round) for each round. Unless `kept` is already filled, it projects and bins first.
template <class Visit>
void for_each_round(const Context& context, const Batch& batch, int stride, int* radii,
                    Workspace& workspace, Workspace* kept, bool is_filled, Visit visit) {
  const int64_t capacity = capacity_within(context, batch.extent, stride, workspace.bytes());
  const Bins bins(context, batch.extent, stride, capacity, workspace, kept);
  if (!is_filled) {
    project_splats(context, batch, bins.splats, radii);
    count_entries(context, batch, bins);
    if (kept) fill_lists(context, batch, bins, 0, bins.tiles);
  }
  for (int first = 0, end; first < bins.tiles; first = end) {
    end = bins.round_end(first);
    if (!kept) fill_lists(context, batch, bins, first, end);
    visit(Round{bins, first, end, context.threads > 1 && end - first > 1, is_filled});
  }
}

}  // namespace

void render(const Context& context, const Render& p, Workspace& workspace, Workspace* lists) {
  for_each_round(context, p, 0, p.radii, workspace, lists, false, [&](const Round& round) {
    for_each_tile(context, p, round,
                  [&](const TileList& list, int) { render_tile(p, round.bins.splats, list); });
  });
}

void variance(const Context& context, const Variance& p, Workspace& workspace) {
  project_factors(context, p);
  for_each_round(context, p, 0, nullptr, workspace, nullptr, false, [&](const Round& round) {
    for_each_tile(context, p, round,
                  [&](const TileList& list, int) { variance_tile(p, round.bins.splats, list); });
  });
}

void pose(const Context& context, const Pose& p, Workspace& workspace) {
  project_motions(context, p);
  for_each_round(context, p, 0, nullptr, workspace, nullptr, false, [&](const Round& round) {
    for_each_tile(context, p, round,
                  [&](const TileList& list, int) { pose_tile(p, round.bins.splats, list); });
  });
  add_pose_tiles(p);
}

void moments(const Context& context, const Moments& p, Workspace& workspace, Workspace* lists) {
  for_each_round(context, p, p.stride, nullptr, workspace, lists, lists != nullptr,
                 [&](const Round& round) {
                   const Bins& bins = round.bins;
                   if (round.first == 0) clear_sums(context, p, bins);
                   for_each_tile(context, p, round, [&](const TileList& list, size_t start) {
                     sum_tile(context, p, bins.splats, list,
                              round.shared ? bins.partials + start * p.stride : nullptr);
                   });
                   if (round.shared) merge_partials(context, p, bins, round.first, round.end);
                 });
}

}  // namespace poptimal::POPTIMAL_ISA
