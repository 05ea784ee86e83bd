// Turns Python's arguments into the structs of operations.h. The records are the named tuples of
// poptimal_cuda/engine/backend.py.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "operations.h"
#include "python/record.h"

namespace poptimal {

// Each in the order of its enum.
inline const std::vector<std::string> kForms = {"raw", "activated", "covariance"};
inline const std::vector<std::string> kLayouts = {"short",    "full",   "depth",   "gauss_newton",
                                                  "gradient", "summed", "squared", "depth_fit"};
inline const std::vector<std::string> kStructures = {"diagonal", "block2", "block", "gradient"};
inline const std::vector<std::string> kChanges = {"log_det", "trace_fall", "linear", "scaled_fall"};
inline const std::vector<std::string> kStages = {"cull",  "project", "bin",       "sort",
                                                 "blend", "moments", "factorize", "chain_rule"};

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

inline Columns to_columns(Record record, int coefficients = kMaxCoefficients) {
  const auto chosen = record.get<std::array<bool, kGeometry>>("geometry");
  const int first = record.get<int>("first_coefficient"), end = record.get<int>("end_coefficient");
  require(0 <= first && first <= 1 && first <= end && end <= coefficients, "bad SH range");
  Columns columns{{}, 0, first, end, 0};
  for (int i = 0; i < kGeometry; ++i) columns.place[i] = chosen[i] ? columns.geometry++ : -1;
  columns.size = columns.geometry + 3 * (end - first);
  return columns;
}

inline GaussianArrays to_scene(Place place, Record scene) {
  const Tensor means = scene.get("means"), scales = scene.get("scales"), quats = scene.get("quats"),
               opacities = scene.get("opacities"), sh = scene.get("sh");
  const bool plain_color = scene.get<bool>("plain_color");
  const int64_t n = means.size(0), k = sh.size(1);
  require(n <= kMaxCount, "too many Gaussians");
  require(k == 1 || (!plain_color && (k == 4 || k == 9 || k == 16)),
          "bad number of SH coefficients");
  return {means.data<float>("means", place, {n, 3}),
          scales.data<float>("scales", place, {n, 3}),
          quats.data<float>("quats", place, {n, 4}),
          opacities.data<float>("opacities", place, {n}),
          sh.data<float>("sh", place, {n, k, 3}),
          int(n),
          int(k),
          to_enum<Form>(scene.get<std::string>("form"), kForms),
          plain_color};
}

inline RasterSettings to_settings(Record record) {
  RasterSettings s;
  std::copy_n(record.get<std::array<float, 3>>("background").begin(), 3, s.background);
  s.near = record.get<float>("near");
  s.blur = record.get<float>("blur");
  s.max_alpha = record.get<float>("max_alpha");
  s.flat_alpha = record.get<float>("flat_alpha");
  s.min_transmittance = record.get<float>("min_transmittance");
  s.min_compensation = record.get<float>("min_compensation");
  s.depth_scale = record.get<float>("depth_scale");
  s.antialiased = record.get<bool>("antialiased");
  s.inria = record.get<bool>("inria");
  s.inria_lists = record.get<bool>("inria_lists");
  return s;
}

inline ViewSet to_views(Place place, Record tensors, Record settings, const Tensor& cameras,
                        const Tensor& masks) {
  const GaussianArrays scene = to_scene(place, tensors);
  const int64_t count = cameras.size(0), floats = sizeof(Camera) / sizeof(float);
  return {scene, to_settings(settings),
          reinterpret_cast<Camera*>(cameras.data<float>("cameras", place, {count, floats})),
          reinterpret_cast<VisibilityMask*>(
              masks.data<int32_t>("masks", place, {count, divide_up(scene.count, kMaskBits), 2})),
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
  Arguments(Place place, Record record) : place_(place), record_(record) {
    ViewSet views = to_views(place, record.get<Record>("scene"), record.get<Record>("raster"),
                             record.get("cameras"), record.get("masks"));
    const auto indices = record.get<std::vector<int>>("indices");
    const auto first_slots = record.get<std::vector<int>>("first_slots");
    const auto rows = record.get<std::vector<int>>("rows");
    for (const int row : rows) require(row >= 0 && row < views.count, "bad row");
    const size_t count = views.count = rows.size();
    require(count >= 1 && count <= kMaxBatchViews && indices.size() == count &&
                first_slots.size() == count + 1,
            "bad number of views");
    batch = {views,
             {views.count, first_slots.back(), record.get<int64_t>("entries"),
              record.get<int>("width"), record.get<int>("height")},
             {},
             {},
             {}};
    std::copy(rows.begin(), rows.end(), batch.row);
    std::copy(first_slots.begin(), first_slots.end(), batch.first_slot);
    std::copy(indices.begin(), indices.end(), batch.index);
    require(*std::min_element(indices.begin(), indices.end()) >= 0, "bad index");
    cameras_ = *std::max_element(indices.begin(), indices.end()) + 1;
  }

  Batch batch;

  SummedBatch summed(const std::string& name, const Tensor& sums) const {
    const Sums layout = to_enum<Sums>(name, kLayouts);
    const int stride = stride_of(layout);
    SummedBatch p{
        batch, sums.data<float>("sums", place_, {Tensor::kAny, stride}), layout, stride, {}};
    const auto first_sums = record_.get<std::vector<int>>("first_sums");
    require(int(first_sums.size()) >= batch.count, "bad number of views");
    for (int view = 0; view < batch.count; ++view) {
      p.shift[view] = first_sums[view] - batch.first_slot[view];
      require(first_sums[view] >= 0 && batch.first_slot[view + 1] + p.shift[view] <= sums.size(0),
              "a view is outside the sums");
    }
    return p;
  }

  CovarianceFactor covariance(Record chosen, const std::string& name, Change change,
                              const Tensor& factor) const {
    const Columns columns = to_columns(chosen, batch.scene.coefficients);
    const auto structure = to_enum<Structure>(name, kStructures);
    const int width = factor_width(structure, change, columns);
    const bool one_row = factor.size(0) == 1;
    return {columns, structure,
            factor.data<float>("factor", place_, {one_row ? 1 : batch.scene.count, width}),
            one_row ? 0 : width};
  }

  // Each of its values covers a block of pixels.
  template <class T = float>
  Image<T> image(const char* name, const Maybe& t, bool color = false, int block_width = 1,
                 int block_height = 1) const {
    if (!t) return {};
    Tensor::require(t->size(0) >= cameras_ && t->size(1) * block_height >= batch.extent.height &&
                        t->size(2) * block_width >= batch.extent.width &&
                        (!color || t->size(3) == 3),
                    name, "shape");
    return {t->strided<T>(name, place_, 3 + color),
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
  Record record_;
  int cameras_;
};

}  // namespace poptimal
