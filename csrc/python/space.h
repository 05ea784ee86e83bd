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
}

}  // namespace poptimal::space
