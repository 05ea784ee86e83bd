// Derivatives by the pose. First a lane owns a splat and finds its motion; then a lane owns a
// pixel.
//
// A pixel carries some thirty values, so here a cell stays in registers while a run of its splats
// streams past, where the other passes take one splat through all of its cells.
#include "cpu/tile.h"
#include "pose_operations.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

POPTIMAL_INLINE PoseJacobian<Lanes> load_pose_jacobian(const Batch& batch, int view,
                                                       const int* ids) {
  Lanes raw[kGeometry], sh[3 * kMaxCoefficients];
  load_geometry(batch.scene, ids, raw);
  load_sh(batch.scene, ids, sh);
  const Camera camera = batch.camera(view);
  return differentiate_pose(raw, sh, batch.scene, camera, batch.settings);
}

template <int Stride>
void add_partials(const Batch& batch, const float* partials, int each, double* totals) {
  for (int view = 0; view < batch.count; ++view) {
    double sums[Stride] = {};
    for (int part = 0; part < each; ++part, partials += Stride)
      for (int i = 0; i < Stride; ++i) sums[i] += partials[i];
    std::memcpy(totals + size_t(batch.index[view]) * Stride, sums, sizeof sums);
  }
}

template <int Stride>
POPTIMAL_INLINE void store_totals(const Lanes* sums, float* out) {
  for (int i = 0; i < Stride; i += 4)
    store_quad(out + i, lane_totals(sums[i], sums[i + 1], sums[i + 2], sums[i + 3]));
}

// The next entries of a tile's list, dealt out to the open cells that they reach.
struct Run {
  static constexpr int kDepth = 48;  // splats that a cell takes at a time
  // Few enough that the splats stay near the processor, and that little is dealt to cells which are
  // about to stop.
  static constexpr int kVisits = 3072, kLongest = 2 * kDepth;

  int slots[Tile::kCells][kLongest + kLanes];
  int counts[Tile::kCells];

  // Returns the position after the run.
  POPTIMAL_INLINE int deal(const Pose& p, int floats, const Splat* splats, const TileList& list,
                           int position, uint64_t open) {
    std::fill_n(counts, Tile::kCells, 0);
    for (int visits = 0, longest = 0;
         position < list.length && visits < kVisits && longest < kLongest;) {
      const int count = std::min(kLanes, list.length - position);
      int next[kLanes];
      for (int i = 0; i < count; ++i) next[i] = list.slots[list.order[position++].index];
      pad_ids(next, count);
      uint64_t reached[kLanes];
      find_cells(splats, next, list, reached);
      for (int i = 0; i < count; ++i) {
        uint64_t cells = reached[i] & open;
        if (cells) prefetch_row(reinterpret_cast<const float*>(p.motions + next[i]), 0, floats);
        for (; cells; cells &= cells - 1, ++visits) {
          const int cell = __builtin_ctzll(cells);
          slots[cell][counts[cell]++] = next[i];
        }
      }
      for (const int length : counts) longest = std::max(longest, length);
    }
    return position;
  }
};

// Takes a cell through up to Run::kDepth splats. As one loop, this would be a chain of dependent
// steps too long for the processor to overlap with the next, and would take half as long again.
template <class Terms>
__attribute__((noinline)) void add_splats(const Pose& p, const Splat* splats, const int* slots,
                                          int count, TileState& tile, int cell,
                                          Accumulator<Lanes>& image, PoseRows<Terms, Lanes>& rows) {
  const RasterSettings settings = p.settings;
  const SplatMotion<float>* motions = p.motions;
  const Lanes x = tile.x[cell % Tile::kColumns], y = tile.y[cell / Tile::kColumns];
  auto pixel = tile.pixels[cell];
  PosePair<Lanes> pairs[Run::kDepth];
  for (int i = 0; i < count; ++i) {
    prefetch_row(reinterpret_cast<const float*>(motions + slots[i]), 0, Terms::kFloats);
    const Conic<Lanes> conic = broadcast(splats[slots[i]].conic);
    const Whitened<Lanes> z = whiten(conic, x, y);
    pairs[i] = blend_for_pose(log2_alpha(conic, z), z, settings, pixel);
    if (lane_bits(pixel.is_open(settings))) continue;
    tile.open &= ~(uint64_t(1) << cell);
    count = i;
    break;
  }
  tile.pixels[cell] = pixel;

  auto own_rows = rows;  // copies, which stay in registers
  for (int i = 0; i < count; ++i)
    own_rows.add(pairs[i], splats[slots[i]].color, splats[slots[i]].depth, motions[slots[i]]);
  rows = own_rows;
  if (!p.has_photograph()) return;
  auto own_image = image;
  for (int i = 0; i < count; ++i)
    own_image.add(pairs[i].v, splats[slots[i]].color, splats[slots[i]].depth);
  image = own_image;
}

template <class Terms>
void sum_pose(const Pose& p, const Splat* splats, const TileList& list, float* out) {
  TileState tile(p, list);
  Accumulator<Lanes> images[Tile::kCells];
  PoseRows<Terms, Lanes> rows[Tile::kCells] = {};
  Run run;
  for (int position = 0; position < list.length && tile.open;) {
    position = run.deal(p, Terms::kFloats, splats, list, position, tile.open);
    for (int cell = 0; cell < Tile::kCells; ++cell) {
      const int count = run.counts[cell];
      for (int first = 0; first < count && tile.open >> cell & 1; first += Run::kDepth)
        add_splats(p, splats, run.slots[cell] + first, std::min(Run::kDepth, count - first), tile,
                   cell, images[cell], rows[cell]);
    }
  }

  Lanes weights[Tile::kCells], targets[Tile::kCells][Terms::kChannels], sums[kPoseStride] = {};
  tile.read(p.weights, 0, 1.f, [&](int cell, Lanes weight) { weights[cell] = weight; });
  for (int c = 0; c < Terms::kChannels; ++c)
    tile.read(c < 3 ? p.color : p.depth, c % 3, 1.f,
              [&](int cell, Lanes target) { targets[cell][c] = target; });
  for (int cell = 0; cell < Tile::kCells; ++cell) {
    const Lanes weight = select(tile.inside(cell), weights[cell], Lanes(0.f));
    rows[cell].finish(images[cell], tile.pixels[cell].transmittance, targets[cell], weight, p.loss,
                      p.settings, sums);
  }
  store_totals<kPoseStride>(sums, out);
}

}  // namespace

void project_motions(const Context& context, const Pose& p) {
  const int floats =
      with_pose_terms(p.scene, p.settings, [](auto terms) { return decltype(terms)::kFloats; });
  parallel_for(context, Stage::kChainRule, divide_up(p.scene.count, kChunk), [&](int chunk) {
    const int first = chunk * kChunk, end = std::min(first + kChunk, p.scene.count);
    for (int view = 0; view < p.count; ++view) {
      for_each_vector(
          p, view, first, end, [](int, int) { return true; },
          [&](const int* ids, const int* slots, int) {
            const auto motion = SplatMotion<Lanes>::of(load_pose_jacobian(p, view, ids));
            Rows(reinterpret_cast<float*>(p.motions), kMotionFloats, slots)
                .store(floats, reinterpret_cast<const Lanes*>(&motion));
          });
    }
  });
}

void pose_tile(const Pose& p, const Splat* splats, const TileList& list) {
  const size_t tile = size_t(list.view) * Tile::per_view(p.extent) +
                      list.y / Tile::kHeight * Tile::across(p.extent) + list.x / Tile::kWidth;
  float* out = p.partials + tile * kPoseStride;
  if (!list.length && !p.has_photograph()) {
    std::fill_n(out, kPoseStride, 0.f);
    return;
  }
  with_pose_terms(p.scene, p.settings,
                  [&](auto terms) { sum_pose<decltype(terms)>(p, splats, list, out); });
}

void add_pose_tiles(const Pose& p) {
  add_partials<kPoseStride>(p, p.partials, Tile::per_view(p.extent), p.totals);
}

// A task owns fixed chunks of Gaussians, so the result does not depend on the threads.
void pose_gradient(const Context& context, const PoseGradient& p, Workspace& workspace) {
  const int chunks = divide_up(p.scene.count, kChunk), parts = std::min(chunks, kPoseGradientParts);
  float* partials = workspace.take<float>(p.count * parts * kPoseGradientStride);
  parallel_for(context, Stage::kChainRule, p.count * parts, [&](int task) {
    const int view = task / parts;
    const float* rows = p.sums_of(view);
    Floats lane;
    for (int i = 0; i < kLanes; ++i) lane[i] = i;
    Lanes totals[kPoseGradientStride] = {};
    for (int chunk = task % parts; chunk < chunks; chunk += parts) {
      for_each_vector(
          p, view, chunk * kChunk, std::min((chunk + 1) * kChunk, p.scene.count),
          [&](int, int slot) { return rows[size_t(slot) * p.stride] > 0.f; },
          [&](const int* ids, const int* slots, int count) {
            Lanes sums[kGradientSums], shares[kPoseGradientSums];
            Rows(rows, p.stride, slots).load(first_gradient_sum(p.layout), kGradientSums, sums);
            pose_gradient_of(load_pose_jacobian(p, view, ids), sums, shares);
            for (int i = 0; i < kPoseGradientSums; ++i)
              totals[i] = totals[i] + select(Lanes(lane) < float(count), shares[i], Lanes(0.f));
          });
    }
    store_totals<kPoseGradientStride>(totals, partials + task * kPoseGradientStride);
  });
  add_partials<kPoseGradientStride>(p, partials, parts, p.totals);
}

}  // namespace poptimal::POPTIMAL_ISA
