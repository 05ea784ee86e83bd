// Turns Python's arguments into the structs of operations.h. The tuples here are the named tuples
// of poptimal_cuda/_backend.py.
#pragma once

#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <vector>

#include "operations.h"
#include "tensor.h"

namespace poptimal {

using Maybe = std::optional<Tensor>;
using SceneArgument = std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor, std::string, bool>;
using RulesArgument =
    std::tuple<std::array<float, 3>, float, float, float, float, float, float, bool, bool, bool>;
using BatchArgument = std::tuple<SceneArgument, RulesArgument, Tensor, Tensor, std::vector<int>,
                                 std::vector<int>, int64_t, int, int>;
using ColumnsArgument = std::tuple<std::array<bool, kGeometry>, int, int>;

// Each in the order of its enum.
inline const std::vector<std::string> kForms = {"raw", "activated", "covariance"};
inline const std::vector<std::string> kLayouts = {"short",    "full",   "depth",  "gauss_newton",
                                                  "gradient", "summed", "squared"};
inline const std::vector<std::string> kStructures = {"diagonal", "block2", "block", "gradient"};
inline const std::vector<std::string> kChanges = {"log_det", "trace_fall", "linear", "scaled_fall"};
inline const std::vector<std::string> kStages = {"survey", "project", "bin",    "sort",
                                                 "blend",  "moments", "factor", "lift"};

inline void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

template <class Enum>
Enum to_enum(const std::string& name, const std::vector<std::string>& names) {
  const auto found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "no such name");
  return Enum(found - names.begin());
}

inline int stride_of(Sums layout) {
  return with_layout(layout, [](auto sums) { return decltype(sums)::kStride; });
}

inline Selection to_selection(const ColumnsArgument& argument,
                              int coefficients = kMaxCoefficients) {
  const auto& [chosen, first, end] = argument;
  require(0 <= first && first <= 1 && first <= end && end <= coefficients, "bad SH range");
  Selection selection{{}, 0, first, end, 0};
  for (int i = 0; i < kGeometry; ++i) selection.place[i] = chosen[i] ? selection.geometry++ : -1;
  selection.size = selection.geometry + 3 * (end - first);
  return selection;
}

inline Scene to_scene(Place place, const SceneArgument& argument) {
  const auto& [means, scales, quats, opacities, sh, form, plain_colour] = argument;
  const int64_t n = means.size(0), k = sh.size(1);
  require(n <= kMaxCount, "too many Gaussians");
  require(k == 1 || (!plain_colour && (k == 4 || k == 9 || k == 16)),
          "bad number of SH coefficients");
  return {means.data<float>("means", place, {n, 3}),
          scales.data<float>("log_scales", place, {n, 3}),
          quats.data<float>("quats", place, {n, 4}),
          opacities.data<float>("logit_opacities", place, {n}),
          sh.data<float>("sh", place, {n, k, 3}),
          int(n),
          int(k),
          to_enum<Form>(form, kForms),
          plain_colour};
}

inline Views to_views(Place place, const SceneArgument& tensors, const RulesArgument& rules,
                      const Tensor& cameras, const Tensor& words) {
  const Scene scene = to_scene(place, tensors);
  const Settings settings =
      std::apply([](const auto& colour,
                    auto... rest) { return Settings{{colour[0], colour[1], colour[2]}, rest...}; },
                 rules);
  const int64_t count = cameras.size(0), floats = sizeof(Camera) / sizeof(float);
  return {scene, settings,
          reinterpret_cast<Camera*>(cameras.data<float>("cameras", place, {count, floats})),
          reinterpret_cast<Word*>(
              words.data<int32_t>("words", place, {count, divide_up(scene.count, kWordBits), 2})),
          int(count)};
}

// The rows of a Hessian or a gradient.
inline void* to_values(Place place, const Tensor& values, Structure structure, int size) {
  const int64_t width = stored_width(structure, size);
  if (structure == Structure::kBlock2 || structure == Structure::kBlock)
    return values.data<double>("values", place, {Tensor::kAny, width});
  return values.data<float>("values", place, {Tensor::kAny, width});
}

// A batch, and the tensors that go with it.
class Arguments {
 public:
  Arguments(Place place, const BatchArgument& argument) : place_(place) {
    const auto& [scene, rules, cameras, words, indices, first_slots, entries, width, height] =
        argument;
    const Views views = to_views(place, scene, rules, cameras, words);
    const size_t count = views.count;
    require(count >= 1 && count <= kMaxBatchViews && indices.size() == count &&
                first_slots.size() == count + 1,
            "bad number of views");
    batch = {views, {views.count, first_slots.back(), entries, width, height}, {}, {}};
    std::copy(first_slots.begin(), first_slots.end(), batch.first_slot);
    std::copy(indices.begin(), indices.end(), batch.index);
    require(*std::min_element(indices.begin(), indices.end()) >= 0, "bad index");
    cameras_ = *std::max_element(indices.begin(), indices.end()) + 1;
  }

  Batch batch;

  Lifting lifting(const std::string& name, const Tensor& sums) const {
    const Sums layout = to_enum<Sums>(name, kLayouts);
    const int stride = stride_of(layout);
    return {batch, sums.data<float>("sums", place_, {batch.extent.splats, stride}), layout, stride};
  }

  History history(const ColumnsArgument& columns, const std::string& name, Change change,
                  const Tensor& prior) const {
    const Selection selection = to_selection(columns, batch.scene.coefficients);
    const auto structure = to_enum<Structure>(name, kStructures);
    const int width = prior_width(structure, change, selection);
    const bool one_row = prior.size(0) == 1;
    return {selection, structure,
            prior.data<float>("prior", place_, {one_row ? 1 : batch.scene.count, width}),
            one_row ? 0 : width};
  }

  // Each of its values covers a block of pixels.
  template <class T = float>
  Image<T> image(const char* name, const Maybe& t, bool colour = false, int block_width = 1,
                 int block_height = 1) const {
    if (!t) return {};
    Tensor::require(t->size(0) >= cameras_ && t->size(1) * block_height >= batch.extent.height &&
                        t->size(2) * block_width >= batch.extent.width &&
                        (!colour || t->size(3) == 3),
                    name, "shape");
    return {t->strided<T>(name, place_, 3 + colour),
            {t->stride(0), t->stride(1), t->stride(2), t->stride(3)}};
  }

  // A contiguous tensor with a row for each camera.
  template <class T, class... Lengths>
  T* rows(const char* name, const Maybe& t, Lengths... lengths) const {
    if (!t) return nullptr;
    Tensor::require(t->size(0) >= cameras_, name, "shape");
    return t->data<T>(name, place_, {Tensor::kAny, lengths...});
  }

 private:
  Place place_;
  int cameras_;
};

}  // namespace poptimal
