// Adds the tasks of aria/tasks.h to Python's Engine.
#pragma once

#include "aria/tasks.h"
#include "python/space.h"

namespace poptimal::aria {

using SpanArgument = std::array<float, 2>;

using space::kAny;
using space::to_map;

constexpr int64_t kLensFloats = sizeof(Lens) / sizeof(float);

inline const Lens* to_lenses(Place at, const Tensor& t, int64_t states) {
  require(states * t.size(1) <= kMaxCount, "too many cameras");
  return reinterpret_cast<Lens*>(t.data<float>("cameras", at, {states, kAny, kLensFloats}));
}

inline States to_states(Place at, const Tensor& points, const Tensor& lenses, SpanArgument span) {
  require(points.size(1) <= kMaxCount, "too many points");
  return {points.data<float>("points", at, {kAny, kAny, 3}),
          to_lenses(at, lenses, points.size(0)),
          int(points.size(0)),
          int(points.size(1)),
          int(lenses.size(1)),
          {span[0], span[1]}};
}

inline Pools to_pools(Place at, Record pools) {
  const Tensor coordinates = pools.get("coordinates"), admitted = pools.get("admitted"),
               features = pools.get("features");
  const Maybe lenses = pools.get<Maybe>("lenses");
  const auto span = pools.get<SpanArgument>("span");
  const int64_t states = features.size(0), size = features.size(1);
  require(size <= kMaxCount, "too many points");
  return {coordinates.data<float>("points", at, {states, 3, size}),
          lenses ? to_lenses(at, *lenses, states) : nullptr,
          admitted.data<int8_t>("admitted", at, {states, size}),
          features.data<float>("features", at, {states, size, kAny}),
          int(states),
          int(size),
          lenses ? int(lenses->size(1)) : 1,
          int(features.size(2)),
          {span[0], span[1]}};
}

template <class F>
void project(const Engine& e, const Tensor& points, const Tensor& lenses, SpanArgument span,
             const Tensor& places, const Tensor& inside) {
  const Place at = e.place();
  const int64_t views = lenses.size(1), size = points.size(0);
  e.run_aria({Project<F>{views * size,
                         points.data<F>("points", at, {size, 3}),
                         int(size),
                         to_lenses(at, lenses, 1),
                         {span[0], span[1]},
                         places.data<F>("places", at, {4, views, size}),
                         inside.data<int8_t>("inside", at, {views, size})}});
}

inline void bind(pybind11::class_<Engine>& engine) {
  using T = const Tensor&;
  using E = const Engine&;
  using Map = Record;
  engine.def("support", [](E e, T points, T lenses, SpanArgument span, Map map, T chances, T counts,
                           T first, T second, std::array<float, 3> numbers, T partials) {
    const Place at = e.place();
    const States s = to_states(at, points, lenses, span);
    e.run_aria({Support{s, chances.data<float>("p_surf", at, {s.states, s.size}),
                        counts.data<float>("counts", at, {s.states, s.size}),
                        first.data<float>("first_moment", at, {s.states, s.size, 3}),
                        second.data<float>("second_moment", at, {s.states, s.size, 3, 3}),
                        numbers[0], numbers[1], numbers[2], to_map(at, map),
                        partials.data<double>("partials", at, {s.states, kAny, s.views, kFeatures}),
                        int(partials.size(1))}});
  });
  engine.def("cover", [](E e, T points, T lenses, SpanArgument span, Map map, T visible) {
    const States s = to_states(e.place(), points, lenses, span);
    e.run_aria({Cover{s, int64_t(s.states) * s.views * s.size, to_map(e.place(), map),
                      visible.data<int8_t>("visible", e.place(), {s.states, s.views, s.size})}});
  });
  engine.def("project32", &project<float>).def("project64", &project<double>);
  engine.def("unproject", [](E e, T lenses, T directions) {
    const int64_t views = lenses.size(1), height = directions.size(1), width = directions.size(2);
    e.run_aria(
        {Unproject{views * height * width, to_lenses(e.place(), lenses, 1), int(width), int(height),
                   directions.data<double>("directions", e.place(), {views, height, width, 3})}});
  });
  engine.def("sample", [](E e, T maps, T x, T y, T weights, T sums) {
    const Place at = e.place();
    const int frames = maps.size(0), channels = maps.size(1), size = sums.size(0);
    require(maps.size(2) > 0 && maps.size(3) > 0, "a map is empty");
    e.run_aria({Sample{maps.strided<float>("feature_maps", at, 4),
                       {maps.stride(0), maps.stride(1), maps.stride(2), maps.stride(3)},
                       frames,
                       channels,
                       int(maps.size(2)),
                       int(maps.size(3)),
                       size,
                       x.data<float>("x", at, {frames, size}),
                       y.data<float>("y", at, {frames, size}),
                       weights.data<float>("weights", at, {frames, size}),
                       sums.data<float>("sums", at, {size, channels})}});
  });
  engine.def("pool", [](E e, Record pools, T results, T best, T counts) {
    const Place at = e.place();
    const Pools p = to_pools(at, pools);
    e.run_aria({Pool{p, results.data<float>("results", at, {3, p.states, p.views, p.channels}),
                     best.data<int64_t>("best", at, {p.states, p.views, p.channels}),
                     counts.data<int64_t>("counts", at, {p.states, p.views})}});
  });
  engine.def("unpool", [](E e, Record pools, T terms, T gradients) {
    const Place at = e.place();
    const Pools p = to_pools(at, pools);
    e.run_aria({Unpool{p, int64_t(p.states) * p.size,
                       terms.data<float>("terms", at, {p.states, p.views, 3, p.channels}),
                       gradients.data<float>("gradients", at, {p.states, p.size, p.channels})}});
  });
}

}  // namespace poptimal::aria
