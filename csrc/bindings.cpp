// The extension module: turns Python's arguments into the structs of operations.h. The tuples here
// are the named tuples of poptimal_cuda/_backend.py.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "backends.h"
#include "tensor.h"

namespace py = pybind11;

namespace poptimal {
namespace {

using SceneArgument = std::array<Tensor, 5>;
using RulesArgument =
    std::tuple<std::array<float, 3>, float, float, float, float, float, bool, bool>;
// The scene, the rules, the cameras, the words, each view's first slot and then the end, the
// entries, and the largest width and height.
using BatchArgument =
    std::tuple<SceneArgument, RulesArgument, Tensor, Tensor, std::vector<int>, int64_t, int, int>;
// A flag for each geometry parameter, and the range of SH coefficients.
using SelectionArgument = std::tuple<std::array<bool, kGeometry>, int, int>;

constexpr int64_t kAny = Tensor::kAny;

void require(bool holds, const char* problem) {
  if (!holds) throw std::invalid_argument(problem);
}

Structure to_structure(const std::string& name) {
  if (name == "diagonal") return Structure::kDiagonal;
  if (name == "block2") return Structure::kBlock2;
  require(name == "block", "no such structure");
  return Structure::kBlock;
}

Change to_change(const std::string& name) {
  if (name == "log_det") return Change::kLogDet;
  if (name == "trace_fall") return Change::kTraceFall;
  require(name == "linear", "no such change");
  return Change::kLinear;
}

Selection to_selection(const SelectionArgument& argument, const Scene& scene) {
  const auto& [chosen, first, end] = argument;
  require(0 <= first && first <= 1 && first <= end && end <= scene.coefficients, "bad SH range");
  Selection selection{{}, 0, first, end, 0};
  for (int i = 0; i < kGeometry; ++i) selection.place[i] = chosen[i] ? selection.geometry++ : -1;
  selection.size = selection.geometry + 3 * (end - first);
  return selection;
}

// A back end, with the threads or the stream of one call.
class Engine {
 public:
  Engine(const std::string& name, int threads, int device, uintptr_t stream)
      : context_{threads, device, reinterpret_cast<void*>(stream)} {
    for (const Backend* backend : available_backends())
      if (name == backend->name) backend_ = backend;
    require(backend_ && threads > 0, "no such back end");
    place_ = {backend_->on_gpu, device};
  }

  // Enough for render or moments, and for score after it.
  size_t workspace_bytes(int views, int64_t splats, int64_t entries, int width, int height,
                         int stride, size_t available) const {
    if (splats > kMaxCount) return kTooLarge;
    Workspace scoring;
    scoring.take<double>(views * kScoreParts);
    const Extent extent{views, int(splats), entries, width, height};
    return std::max(scoring.used(), backend_->workspace_bytes(context_, extent, stride, available));
  }

  void survey(const SceneArgument& scene, const RulesArgument& rules, const Tensor& cameras,
              const Tensor& words, const Tensor& totals) const {
    const Views views = to_views(scene, rules, cameras, words);
    const Survey p{
        views, reinterpret_cast<Totals*>(totals.data<int64_t>("totals", place_, {views.count, 2}))};
    const py::gil_scoped_release unlocked;
    backend_->survey(context_, p);
  }

  void render(const BatchArgument& argument, const Tensor& colour, const Tensor& depth,
              const Tensor& alpha, const Tensor& workspace) const {
    const Batch batch = to_batch(argument);
    const Extent& e = batch.extent;
    run(backend_->render,
        Render{batch, colour.data<float>("colour", place_, {e.views, e.height, e.width, 3}),
               depth.data<float>("depth", place_, {e.views, e.height, e.width}),
               alpha.data<float>("alpha", place_, {e.views, e.height, e.width})},
        workspace);
  }

  void moments(const BatchArgument& batch, const Tensor& sums, const Tensor& workspace) const {
    run(backend_->moments, to_moments(batch, sums), workspace);
  }

  void accumulate(const BatchArgument& batch, const Tensor& sums, const SelectionArgument& chosen,
                  const std::string& structure_name, const Tensor& hessian, int first) const {
    const Structure structure = to_structure(structure_name);
    const Moments moments = to_moments(batch, sums);
    const Selection selection = to_selection(chosen, moments.scene);
    const int64_t rows = hessian.size(0), width = hessian_width(structure, selection.size);
    require(first >= 0 && first % kWordBits == 0 && first + rows <= moments.scene.count,
            "bad range of Gaussians");
    void* values = structure == Structure::kDiagonal
                       ? static_cast<void*>(hessian.data<float>("hessian", place_, {rows, width}))
                       : hessian.data<double>("hessian", place_, {rows, width});
    const Accumulate p{moments, selection, structure, values, first, int(rows)};
    const py::gil_scoped_release unlocked;
    backend_->accumulate(context_, p);
  }

  void score(const BatchArgument& batch, const Tensor& sums, const SelectionArgument& chosen,
             const std::string& structure_name, const std::string& change_name, const Tensor& prior,
             const Tensor& changes, const Tensor& workspace) const {
    const Structure structure = to_structure(structure_name);
    const Change change = to_change(change_name);
    const Moments moments = to_moments(batch, sums);
    const Selection selection = to_selection(chosen, moments.scene);
    const int width = prior_width(structure, change, selection);
    const bool one_row = prior.size(0) == 1;
    run(backend_->score,
        Score{moments, selection, structure, change,
              prior.data<float>("prior", place_, {one_row ? 1 : moments.scene.count, width}),
              one_row ? 0 : width, changes.data<double>("changes", place_, {moments.count})},
        workspace);
  }

 private:
  template <class Parameters>
  void run(void (*operation)(const Context&, const Parameters&, Workspace&), const Parameters& p,
           const Tensor& buffer) const {
    Workspace workspace(buffer.data<uint8_t>("workspace", place_, {kAny}), buffer.size(0));
    const py::gil_scoped_release unlocked;
    operation(context_, p, workspace);
  }

  Views to_views(const SceneArgument& tensors, const RulesArgument& rules, const Tensor& cameras,
                 const Tensor& words) const {
    const int64_t n = tensors[0].size(0), k = tensors[4].size(1), views = cameras.size(0);
    require(n <= kMaxCount, "too many Gaussians");
    require(k == 1 || k == 4 || k == 9 || k == 16, "bad number of SH coefficients");
    const Scene scene{tensors[0].data<float>("means", place_, {n, 3}),
                      tensors[1].data<float>("log_scales", place_, {n, 3}),
                      tensors[2].data<float>("quats", place_, {n, 4}),
                      tensors[3].data<float>("logit_opacities", place_, {n}),
                      tensors[4].data<float>("sh", place_, {n, k, 3}),
                      int(n),
                      int(k)};
    const auto& [colour, near, max_alpha, flat_alpha, min_transmittance, min_compensation,
                 antialiased, inria] = rules;
    const Settings settings{{colour[0], colour[1], colour[2]},
                            near,
                            max_alpha,
                            flat_alpha,
                            min_transmittance,
                            min_compensation,
                            antialiased,
                            inria};
    const int64_t camera_floats = sizeof(Camera) / sizeof(float),
                  word_count = divide_up<int64_t>(n, kWordBits);
    return {
        scene, settings,
        reinterpret_cast<Camera*>(cameras.data<float>("cameras", place_, {views, camera_floats})),
        reinterpret_cast<Word*>(words.data<int32_t>("words", place_, {views, word_count, 2})),
        int(views)};
  }

  Batch to_batch(const BatchArgument& argument) const {
    const auto& [scene, rules, cameras, words, first_slots, entries, width, height] = argument;
    const Views views = to_views(scene, rules, cameras, words);
    require(views.count >= 1 && views.count <= kMaxBatchViews &&
                int(first_slots.size()) == views.count + 1,
            "bad number of views");
    Batch batch{views, {views.count, first_slots.back(), entries, width, height}, {}};
    std::copy(first_slots.begin(), first_slots.end(), batch.first_slot);
    return batch;
  }

  Moments to_moments(const BatchArgument& argument, const Tensor& sums) const {
    const Batch batch = to_batch(argument);
    const int stride =
        sums.size(1) == ShortLayout::kStride ? ShortLayout::kStride : FullLayout::kStride;
    return {batch, sums.data<float>("sums", place_, {batch.extent.splats, stride}), stride};
  }

  const Backend* backend_ = nullptr;
  Context context_;
  Place place_;
};

}  // namespace
}  // namespace poptimal

PYBIND11_MODULE(_native, module) {
  using namespace poptimal;
  std::vector<std::string> names;
  for (const Backend* backend : available_backends()) names.push_back(backend->name);
  module.attr("BACKENDS") = names;
  module.attr("CUDA_BUILD") = cuda_build();
#ifdef _OPENMP
  module.attr("THREADED") = true;
#else
  module.attr("THREADED") = false;
#endif
  module.attr("MAX_BATCH_VIEWS") = kMaxBatchViews;
  module.attr("MAX_IMAGE_SIZE") = kMaxImageSize;
  module.attr("TOO_LARGE") = kTooLarge;
  module.attr("WORD_BITS") = kWordBits;
  module.attr("SHORT_STRIDE") = ShortLayout::kStride;
  module.attr("FULL_STRIDE") = FullLayout::kStride;

  py::class_<Engine>(module, "Engine", py::module_local())
      .def(py::init<const std::string&, int, int, uintptr_t>())
      .def("workspace_bytes", &Engine::workspace_bytes)
      .def("survey", &Engine::survey)
      .def("render", &Engine::render)
      .def("moments", &Engine::moments)
      .def("accumulate", &Engine::accumulate)
      .def("score", &Engine::score);
}
