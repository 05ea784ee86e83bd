// Projection. A lane owns a Gaussian, and a task a chunk of them.
//
// This file is compiled without fusing of multiplies and adds, so that the survey and the
// projection round alike and agree on every box.
#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

bool harmonics_are_valid(const Scene& scene, size_t first, size_t end) {
  const Range range = limit(scene.form, kHarmonics);
  const size_t floats = 3 * scene.coefficients;
  int valid = 1;
  for (size_t i = first * floats; i < end * floats; ++i) valid &= range.holds(scene.sh[i]);
  return valid;
}

// Leaves each word as Totals::of takes it.
void survey_word(const Survey& p, int word) {
  const int first = word * kWordBits, end = std::min(first + kWordBits, p.scene.count);
  for (int view = 0; view < p.count; ++view) p.words_of(view)[word] = {0, 0};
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
      Word& out = p.words_of(view)[word];
      out.visible |= lane_bits(seen) << (base - first);
      out.splats_before += total;
    }
  }
  if (!valid) p.words_of(0)[word].splats_before = -1;
}

Lanes pack_pair(Lanes low, Lanes high) {
  return (Floats)(to_integers(low) | (to_integers(high) & 0x7fff) << 16);
}

void project_lanes(const Batch& batch, int view, const int* ids, const int* slots, Splat* splats,
                   int* radii) {
  Lanes raw[kGeometry], sh[3 * kMaxCoefficients];
  load_geometry(batch.scene, ids, raw);
  load_sh(batch.scene, ids, sh);
  const Camera& camera = batch.cameras[view];
  const Projection<Lanes> p = project(activate(raw, batch.scene.form), camera, batch.settings);
  const Shading<Lanes> shading = shade(p.ray, sh, batch.scene);
  Box<Lanes> box;
  bound(p, camera, batch.settings, box);
  const Lanes record[] = {p.shape.x,
                          p.shape.y,
                          p.shape.xx,
                          p.shape.xy,
                          p.shape.yy,
                          p.shape.log2_opacity,
                          pack_pair(box.left, box.top),
                          pack_pair(box.right, box.bottom),
                          shading.colour[0],
                          shading.colour[1],
                          shading.colour[2],
                          p.depth};
  static_assert(sizeof record / sizeof(Lanes) == kSplatFloats);
  Rows(reinterpret_cast<float*>(splats), kSplatFloats, slots).store(kSplatFloats, record);
  if (!radii) return;
  const Integers radius = to_integers(radius_as_int(p));
  for (int lane = 0; lane < kLanes; ++lane)
    radii[size_t(batch.index[view]) * batch.scene.count + ids[lane]] = radius[lane];
}

}  // namespace

void survey(const Context& context, const Survey& p) {
  constexpr int kChunkWords = kChunk / kWordBits;
  const int words = p.words_per_view();
  parallel_for(context, Stage::kSurvey, divide_up(words, kChunkWords), [&](int chunk) {
    const int end = std::min(words, (chunk + 1) * kChunkWords);
    for (int word = chunk * kChunkWords; word < end; ++word) survey_word(p, word);
  });
  parallel_for(context, Stage::kSurvey, p.count, [&](int view) {
    Totals totals{};
    for (Word *word = p.words_of(view), *end = word + words; word < end; ++word) {
      const Totals own = Totals::of(*word);
      word->splats_before = totals.splats;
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
