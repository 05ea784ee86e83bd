// Projection. A lane owns a Gaussian, and a task a chunk of them.
//
// This file is compiled without fusing of multiplies and adds, so that the cull and the
// projection round alike and agree on every box.
#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

bool harmonics_are_valid(const GaussianArrays& scene, size_t first, size_t end) {
  const Range range = limit(scene.form, kHarmonics);
  const size_t floats = 3 * scene.coefficients;
  int valid = 1;
  for (size_t i = first * floats; i < end * floats; ++i) valid &= range.holds(scene.sh[i]);
  return valid;
}

// Leaves each mask as Totals::of takes it.
void cull_mask(const Cull& p, int mask) {
  const int first = mask * kMaskBits, end = std::min(first + kMaskBits, p.scene.count);
  for (int view = 0; view < p.count; ++view) p.masks_of(view)[mask] = {0, 0};
  bool valid = !p.inspect || harmonics_are_valid(p.scene, first, end);
  for (int base = first; base < end; base += kLanes) {
    int ids[kLanes];
    Floats lane;
    for (int i = 0; i < kLanes; ++i) ids[i] = std::min(base + i, end - 1), lane[i] = i;
    Lanes raw[kGeometry];
    load_geometry(p.scene, ids, raw);
    if (p.inspect) valid &= !lane_bits(!geometry_is_valid(raw, p.scene.form));
    const Gaussian<Lanes> gaussian = activate(raw, p.scene.form);
    const Mask real = Lanes(lane) < float(end - base);
    for (int view = 0; view < p.count; ++view) {
      const Camera& camera = p.cameras[view];
      Box<Lanes> box;
      const Mask seen =
          real & bound(project(gaussian, camera, p.settings), camera, p.settings, box);
      const Integers entries = to_integers(select(seen, Tile::count_under(box), Lanes(0.f)));
      int total = 0;
      for (int i = 0; i < kLanes; ++i) total += entries[i];
      VisibilityMask& out = p.masks_of(view)[mask];
      out.visible |= lane_bits(seen) << (base - first);
      out.splats_before += total;
    }
  }
  if (!valid) p.masks_of(0)[mask].splats_before = -1;
}

Lanes pack_pair(Lanes low, Lanes high) {
  return (Floats)(to_integers(low) | (to_integers(high) & 0x7fff) << 16);
}

void project_lanes(const Batch& batch, int view, const int* ids, const int* slots, Splat* splats,
                   int* radii) {
  Lanes raw[kGeometry], sh[3 * kMaxCoefficients];
  load_geometry(batch.scene, ids, raw);
  load_sh(batch.scene, ids, sh);
  const Camera& camera = batch.camera(view);
  const Projection<Lanes> p = project(activate(raw, batch.scene.form), camera, batch.settings);
  const Shading<Lanes> shading = shade(p.ray, sh, batch.scene);
  Box<Lanes> box;
  bound(p, camera, batch.settings, box);
  const Lanes record[] = {p.conic.x,
                          p.conic.y,
                          p.conic.xx,
                          p.conic.xy,
                          p.conic.yy,
                          p.conic.log2_opacity,
                          pack_pair(box.left, box.top),
                          pack_pair(box.right, box.bottom),
                          shading.color[0],
                          shading.color[1],
                          shading.color[2],
                          p.depth};
  static_assert(sizeof record / sizeof(Lanes) == kSplatFloats);
  Rows(reinterpret_cast<float*>(splats), kSplatFloats, slots).store(kSplatFloats, record);
  if (!radii) return;
  const Integers radius = to_integers(radius_as_int(p));
  for (int lane = 0; lane < kLanes; ++lane)
    radii[size_t(batch.index[view]) * batch.scene.count + ids[lane]] = radius[lane];
}

}  // namespace

void cull(const Context& context, const Cull& p) {
  constexpr int kChunkMasks = kChunk / kMaskBits;
  const int masks = p.masks_per_view();
  parallel_for(context, Stage::kCull, divide_up(masks, kChunkMasks), [&](int chunk) {
    const int end = std::min(masks, (chunk + 1) * kChunkMasks);
    for (int mask = chunk * kChunkMasks; mask < end; ++mask) cull_mask(p, mask);
  });
  parallel_for(context, Stage::kCull, p.count, [&](int view) {
    Totals totals{};
    for (VisibilityMask *mask = p.masks_of(view), *end = mask + masks; mask < end; ++mask) {
      const Totals own = Totals::of(*mask);
      mask->splats_before = totals.splats;
      totals += own;
    }
    p.totals[view] = totals;
  });
}

void project_splats(const Context& context, const Batch& batch, Splat* splats, int* radii) {
  parallel_for(context, Stage::kProject, divide_up(batch.scene.count, kChunk), [&](int chunk) {
    const int first = chunk * kChunk, end = std::min(first + kChunk, batch.scene.count);
    for (int view = 0; view < batch.count; ++view) {
      for_each_vector(
          batch, view, first, end, [](int, int) { return true; },
          [&](const int* ids, const int* slots, int) {
            project_lanes(batch, view, ids, slots, splats, radii);
          });
    }
  });
}

}  // namespace poptimal::POPTIMAL_ISA
