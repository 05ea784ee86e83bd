// What the stages of the CPU back end share: tiles, threads, and the lists between the stages.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#ifdef _OPENMP
#include <omp.h>
#endif

#include "cpu/rows.h"
#include "operations.h"

namespace poptimal::POPTIMAL_ISA {

// A cell is one vector of pixels, and a tile's cells are the bits of one 64-bit word.
constexpr int kCellWidth = kLanes >= 8 ? 4 : 2;
using Tile = TileShape<kCellWidth, kLanes / kCellWidth, 8, 8>;

// Gaussians that a thread projects or differentiates in one go.
constexpr int kChunk = 512;

// Charges a stage with this thread's time since its last call, if the context has a clock. Without
// a stage it only starts the count.
inline void charge(const Context& context, Stage stage = Stage::kCount) {
  if (!context.clock) return;
  thread_local std::chrono::steady_clock::time_point last;
  const auto now = std::chrono::steady_clock::now();
  if (stage != Stage::kCount)
    context.clock[int(stage)] += (now - last) / std::chrono::nanoseconds(1);
  last = now;
}

inline int thread_number() {
#ifdef _OPENMP
  return omp_get_thread_num();
#else
  return 0;
#endif
}

// Tasks go to threads in order, as each falls idle. They must not throw.
template <class Task>
void parallel_for(const Context& context, Stage stage, int64_t count, Task task) {
  const int threads = count > 1 ? context.threads : 1;
#pragma omp parallel num_threads(threads) if (threads > 1)
  {
    [[maybe_unused]] const FlushDenormals flush;
    charge(context);
#pragma omp for schedule(dynamic) nowait
    for (int64_t i = 0; i < count; ++i)
      if (!context.watch->should_stop()) task(i);
    charge(context, stage);
  }
  if (context.watch->should_stop()) throw Stopped{};
}

POPTIMAL_INLINE void load_geometry(const GaussianArrays& scene, const int* ids, Lanes* raw) {
  Rows(scene.means, 3, ids).load(0, 3, raw + kMean);
  Rows(scene.scales, 3, ids).load(0, 3, raw + kScale);
  Rows(scene.quats, 4, ids).load(0, 4, raw + kQuat);
  Rows(scene.opacities, 1, ids).load(0, 1, raw + kOpacity);
}

POPTIMAL_INLINE void load_sh(const GaussianArrays& scene, const int* ids, Lanes* sh) {
  Rows(scene.sh, 3 * scene.coefficients, ids).load(0, 3 * scene.coefficients, sh);
}

POPTIMAL_INLINE void prefetch_row(const float* table, size_t row, int floats) {
  for (int i = 0; i < floats; i += 16) __builtin_prefetch(table + row * floats + i);
}

// Packs the view's splats among at most kChunk Gaussians [first, end) into vectors, if
// wanted(gaussian, slot), and calls visit(ids, slots, count) for each vector. The lanes from
// `count` on repeat the last splat. `first` is a multiple of kMaskBits.
//
// Packing runs a vector ahead of visiting, so that what `wanted` prefetches has time to come.
template <class Wanted, class Visit>
POPTIMAL_INLINE void for_each_vector(const Batch& batch, int view, int first, int end,
                                     Wanted wanted, Visit visit) {
  const VisibilityMask* masks = batch.masks_of(view);
  int ids[kChunk], slots[kChunk], count = 0, base = first;
  int slot = batch.first_slot[view] + masks[first / kMaskBits].splats_before;
  for (int done = 0;; done += kLanes) {
    for (; base < end && count < done + 2 * kLanes; base += kMaskBits) {
      for (uint32_t bits = masks[base / kMaskBits].visible; bits; bits &= bits - 1, ++slot) {
        const int gaussian = base + __builtin_ctz(bits);
        if (gaussian >= end) break;
        if (!wanted(gaussian, slot)) continue;
        prefetch_row(batch.scene.sh, gaussian, 3 * batch.scene.coefficients);
        ids[count] = gaussian;
        slots[count++] = slot;
      }
    }
    if (done >= count) return;
    if (count < done + kLanes) pad_ids(ids, count), pad_ids(slots, count);
    visit(ids + done, slots + done, std::min(kLanes, count - done));
  }
}

POPTIMAL_INLINE bool in_one_tile(const Splat& splat) {
  const Box<int> tiles = Tile::tiles_under(splat.box);
  return (tiles.left == tiles.right) & (tiles.top == tiles.bottom);
}

// An entry of a tile's list, by its index in that list.
struct SortKey {
  uint32_t depth;
  int32_t index;
};

// The same eight bytes first help to sort a list and then hold its entries' cells.
union Spare {
  SortKey key;
  uint64_t cells;
};

struct TileList {
  int view, x, y;  // of the corner pixel
  int length;
  int* slots;  // in the Gaussians' order
  SortKey* order;
  Spare* spare;
};

// project.cpp
void cull(const Context& context, const Cull& p);
void project_splats(const Context& context, const Batch& batch, Splat* splats, int* radii);

// sort.cpp: fills list.order, nearest first and ties by index.
void sort_by_depth(const TileList& list, const Splat* splats);

// render.cpp
void render_tile(const Render& p, const Splat* splats, const TileList& list);

// moments.cpp. A splat that lies in one tile has its sums set. With `partials`, another entry's are
// stored in the row of its index, and its slot is replaced by ~slot to say so. Otherwise they are
// added to the splat's.
void sum_tile(const Context& context, const Moments& p, const Splat* splats, const TileList& list,
              float* partials);

// variance.cpp
void project_factors(const Context& context, const Variance& p);
void variance_tile(const Variance& p, const Splat* splats, const TileList& list);

// pose.cpp
void project_motions(const Context& context, const Pose& p);
void pose_tile(const Pose& p, const Splat* splats, const TileList& list);
void add_pose_tiles(const Pose& p);
void pose_gradient(const Context& context, const PoseGradient& p, Workspace& workspace);

// bin.cpp
size_t workspace_bytes(const Context& context, const Extent& extent, int stride, size_t available);
size_t lists_bytes(const Context& context, const Extent& extent);

// passes.cpp
void render(const Context& context, const Render& p, Workspace& workspace, Workspace* lists);
void moments(const Context& context, const Moments& p, Workspace& workspace, Workspace* lists);
void variance(const Context& context, const Variance& p, Workspace& workspace);
void pose(const Context& context, const Pose& p, Workspace& workspace);

// accumulate.cpp, factorize.cpp and score.cpp
void accumulate(const Context& context, const Accumulate& p);
void factorize(const Context& context, const Factorize& p);
void pair_eigenvalues(const Context& context, const PairEigenvalues& p);
void score(const Context& context, const Score& p, Workspace& workspace);

// aria.cpp and space.cpp
void run_aria(const Context& context, const aria::Task& task);
void run_space(const Context& context, const space::Task& task);

}  // namespace poptimal::POPTIMAL_ISA
