// Adds the tasks of space/tasks.h to Python's Engine.
#pragma once

#include "python/engine.h"
#include "space/tasks.h"

namespace poptimal::space {

constexpr int64_t kAny = Tensor::kAny;

// None stands for no map.
inline Occluders to_map(Place at, Record map) {
  if (map.is_none()) return {};
  const Tensor keys = map.get("keys");
  return {{keys.data<int64_t>("keys", at, {kAny}),
           map.get("rows").data<int64_t>("rows", at, {keys.size(0)}), int(keys.size(0)),
           map.get("states").data<int8_t>("states", at, {kAny, kBrickCells})},
          1 / map.get<double>("voxel_size")};
}

inline Rays to_rays(Place at, const Tensor& origins, const Tensor& ends) {
  return {ends.size(0) * ends.size(1), origins.data<double>("origins", at, {ends.size(0), 3}),
          ends.data<double>("ends", at, {kAny, kAny, 3}), ends.size(1)};
}

template <class Row>
const Row* to_rows(const char* name, Place at, const Tensor& table, int64_t count) {
  return reinterpret_cast<const Row*>(
      table.data<float>(name, at, {count, sizeof(Row) / sizeof(float)}));
}

inline DepthViews to_views(Place at, Record views) {
  const Tensor depth = views.get("depth");
  const int count = depth.size(0), height = depth.size(1), width = depth.size(2);
  const Maybe weights = views.get<Maybe>("weights");
  return {to_rows<DepthCamera>("cameras", at, views.get("cameras"), count),
          depth.data<float>("depth", at, {kAny, kAny, kAny}),
          weights ? weights->data<float>("weights", at, {count, height, width}) : nullptr,
          count,
          width,
          height};
}

// Its rows are three axes, the low corner and the high one.
inline OrientedBox to_box(const std::array<std::array<float, 3>, 5>& rows) {
  OrientedBox box;
  for (int i = 0; i < 3; ++i) {
    std::copy_n(rows[i].begin(), 3, box.axes[i]);
    box.low[i] = rows[3][i], box.high[i] = rows[4][i];
  }
  return box;
}

inline Unknown to_unknown(Record unknown) {
  using Rows = std::array<std::array<float, 3>, 5>;
  return {unknown.get<float>("voxel_size"),     unknown.get<float>("reach"),
          unknown.get<float>("path"),           unknown.get<float>("path_outside"),
          unknown.get<float>("path_occupied"),  to_box(unknown.get<Rows>("extent")),
          to_box(unknown.get<Rows>("interest"))};
}

inline Finds to_finds(Place at, Record finds, const DepthViews& views) {
  const auto field = [&](const char* name) {
    return finds.get(name).data<float>(name, at, {views.views, views.pixels()});
  };
  return {field("areas"), field("distances"), field("clear")};
}

inline Framing to_framing(Place at, Record views, const Tensor& samples, const Tensor& told,
                          float slack) {
  const DepthViews own = to_views(at, views);
  return {own,
          views.get("focals").data<float>("focals", at, {own.views}),
          to_rows<SurfaceSample>("samples", at, samples, told.size(0)),
          told.data<float>("told", at, {kAny}),
          int(told.size(0)),
          slack};
}

inline void require_run(int first, int end, const DepthViews& views) {
  Tensor::require(0 <= first && end <= views.views, "the run of views", "range");
}

inline void bind(pybind11::class_<Engine>& engine) {
  using T = const Tensor&;
  using E = const Engine&;
  engine.def("touch", [](E e, T origins, T ends, std::array<int, 3> low, T grid) {
    e.run_space({Touch{to_rays(e.place(), origins, ends),
                       grid.data<int8_t>("grid", e.place(), {kAny, kAny, kAny}),
                       {low[0], low[1], low[2]},
                       {int(grid.size(0)), int(grid.size(1)), int(grid.size(2))}}});
  });
  engine.def("carve", [](E e, T origins, T ends, Record map) {
    e.run_space({Carve{to_rays(e.place(), origins, ends), to_map(e.place(), map).map}});
  });
  engine.def("strike", [](E e, T origins, T ends, T is_hit, Record map) {
    const Place at = e.place();
    e.run_space({Strike{to_rays(at, origins, ends), to_map(at, map).map,
                        is_hit.data<int8_t>("is_hit", at, {ends.size(0), ends.size(1)})}});
  });
  engine.def("settle", [](E e, T rows, T states, T tallies, int frame) {
    const Place at = e.place();
    e.run_space(
        {Settle{rows.size(0) * kBrickCells, rows.data<int64_t>("rows", at, {kAny}),
                states.data<int8_t>("states", at, {kAny, kBrickCells}),
                tallies.data<int>("tallies", at, {states.size(0), kBrickCells, 3}), frame}});
  });
  engine.def("cast", [](E e, T origins, T ends, Record map, T shares, T hits) {
    const Place at = e.place();
    e.run_space({Cast{to_rays(at, origins, ends), to_map(at, map).map,
                      shares.data<float>("shares", at, {ends.size(0), ends.size(1), 2}),
                      hits.data<int64_t>("hits", at, {ends.size(0), ends.size(1)})}});
  });
  engine.def("prospect", [](E e, Record rays, Record map, Record unknown, Record finds) {
    const Place at = e.place();
    const DepthViews views = to_views(at, rays);
    e.run_space({Prospect{int64_t(views.views) * views.pixels(), views, to_map(at, map).map,
                          to_unknown(unknown), to_finds(at, finds, views)}});
  });
  engine.def("claim", [](E e, Record rays, Record finds, Record by, Record their_finds, int first,
                         int end, Record assumed) {
    const Place at = e.place();
    const DepthViews views = to_views(at, rays), viewers = to_views(at, by);
    const Unknown unknown = to_unknown(assumed);
    require_run(first, end, viewers);
    e.run_space(
        {Claim{int64_t(views.views) * views.pixels(), views, viewers, to_finds(at, finds, views),
               to_finds(at, their_finds, viewers).clear, first, end, unknown.reach, unknown.path}});
  });
  engine.def("tell", [](E e, Record views, T samples, T told, float slack, int first, int end) {
    const Framing framing = to_framing(e.place(), views, samples, told, slack);
    require_run(first, end, framing.views);
    e.run_space({Tell{framing, framing.size, first, end}});
  });
  engine.def("framing_fall", [](E e, Record views, T samples, T told, float slack, T rows,
                                T falls) {
    const Place at = e.place();
    e.run_space({FramingFall{to_framing(at, views, samples, told, slack),
                             falls.size(0) * rows.size(0), rows.data<int64_t>("rows", at, {kAny}),
                             rows.size(0), falls.data<float>("falls", at, {kAny, rows.size(0)})}});
  });
}

}  // namespace poptimal::space
