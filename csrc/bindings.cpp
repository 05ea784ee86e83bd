// The extension module. poptimal_cuda/_backend.py describes it to Python.
#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "arguments.h"
#include "backends.h"

namespace py = pybind11;

namespace poptimal {
namespace {

// Runs Python's signal handlers now and then, on the calling thread, so that Ctrl-C is heard.
class SignalWatch final : public Watch {
 public:
  bool should_stop() override {
    if (!raised_ && std::this_thread::get_id() == caller_ && Clock::now() > next_) {
      const py::gil_scoped_acquire locked;
      raised_ = PyErr_CheckSignals() != 0;
      next_ = Clock::now() + kPeriod;
    }
    return raised_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kPeriod{100};

  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_ = Clock::now() + kPeriod;
  std::atomic<bool> raised_{false};
};

// A back end, with the threads or the stream of one call.
class Engine {
 public:
  Engine(const std::string& name, int threads, int device, uintptr_t stream, bool ordered)
      : context_{threads, nullptr, device, reinterpret_cast<void*>(stream), ordered} {
    for (const Backend* backend : available_backends())
      if (name == backend->name) backend_ = backend;
    require(backend_ && threads > 0, "no such back end");
    place_ = {backend_->on_gpu, device};
  }

  // Enough for any operation on such a batch.
  size_t workspace_bytes(int views, int64_t splats, int64_t entries, int width, int height,
                         int stride, size_t available) const {
    if (splats > kMaxCount) return kTooLarge;
    const Extent extent{views, int(splats), entries, width, height};
    return std::max(score_bytes(views),
                    backend_->workspace_bytes(context_, extent, stride, available));
  }

  static size_t score_bytes(int views) {
    Workspace sizing;
    sizing.take<double>(views * kScoreParts);
    return sizing.used();
  }

  void survey(const SceneArgument& scene, const RulesArgument& rules, const Tensor& cameras,
              const Tensor& words, const Tensor& totals) const {
    const Views views = to_views(place_, scene, rules, cameras, words);
    int64_t* pairs = totals.data<int64_t>("totals", place_, {views.count, 2});
    run(backend_->survey, Survey{views, reinterpret_cast<Totals*>(pairs)});
  }

  void render(const BatchArgument& batch,
              const std::tuple<Tensor, Maybe, Maybe, Maybe, Maybe, Maybe>& images,
              const Tensor& scratch) const {
    const Arguments a(place_, batch);
    const auto& [colour, depth, alpha, median, counter, radii] = images;
    require(bool(radii) == bool(median) && bool(radii) == bool(counter), "an image is missing");
    Workspace workspace = to_workspace(scratch);
    run(backend_->render,
        Render{a.batch, a.image("color", colour, true), a.image("depth", depth),
               a.image("alpha", alpha), a.image("median", median), a.image<int>("counter", counter),
               a.rows<int>("radii", radii, a.batch.scene.count)},
        workspace);
  }

  void moments(const BatchArgument& batch, const std::string& layout, const Tensor& sums,
               const std::array<Maybe, 5>& pixels, const Tensor& scratch) const {
    const Arguments a(place_, batch);
    const auto& [weights, colour, depth, alpha, losses] = pixels;
    const Moments p{
        a.lifting(layout, sums),        a.image("weights", weights),
        a.image("color", colour, true), a.image("depth", depth),
        a.image("alpha", alpha),        a.image("losses", losses, false, kLossWidth, kLossHeight)};
    require(bool(losses) == (p.layout == Sums::kGaussNewton), "losses go with gauss_newton");
    Workspace workspace = to_workspace(scratch);
    run(backend_->moments, p, workspace);
  }

  void accumulate(const BatchArgument& batch, const std::string& layout, const Tensor& sums,
                  const ColumnsArgument& columns, const std::string& name, const Tensor& values,
                  int first, const Maybe& centres) const {
    const Arguments a(place_, batch);
    const Lifting lifting = a.lifting(layout, sums);
    const auto structure = to_enum<Structure>(name, kStructures);
    const Selection selection = to_selection(columns, a.batch.scene);
    const int64_t rows = values.size(0), width = stored_width(structure, selection.size);
    const int count = a.batch.scene.count;
    require(first >= 0 && first % kWordBits == 0 && first + rows <= count,
            "bad range of Gaussians");
    require(structure != Structure::kGradient || lifting.layout == Sums::kGradient ||
                lifting.layout == Sums::kGaussNewton,
            "those sums hold no gradient");
    void* data = structure == Structure::kBlock2 || structure == Structure::kBlock
                     ? static_cast<void*>(values.data<double>("values", place_, {rows, width}))
                     : values.data<float>("values", place_, {rows, width});
    run(backend_->accumulate, Accumulate{lifting, selection, structure, data, first, int(rows),
                                         a.rows<float>("centres", centres, count, 2)});
  }

  void score(const BatchArgument& batch, const std::string& layout, const Tensor& sums,
             const ColumnsArgument& columns, const std::string& structure, const std::string& name,
             const Tensor& prior, const Maybe& weights, const Tensor& changes,
             const Tensor& scratch) const {
    const Arguments a(place_, batch);
    const auto change = to_enum<Change>(name, kChanges);
    Workspace workspace = to_workspace(scratch);
    run(backend_->score,
        Score{a.lifting(layout, sums), a.history(columns, structure, change, prior), change,
              weights ? weights->data<float>("weights", place_, {a.batch.scene.count}) : nullptr,
              a.rows<double>("changes", changes)},
        workspace);
  }

  void variance(const BatchArgument& batch, const Tensor& spreads, const ColumnsArgument& columns,
                const std::string& structure, const Tensor& prior, const Tensor& out,
                const Tensor& scratch) const {
    const Arguments a(place_, batch);
    float* floats = spreads.data<float>("spreads", place_, {a.batch.extent.splats, kSpreadFloats});
    Workspace workspace = to_workspace(scratch);
    run(backend_->variance,
        Variance{a.batch, a.history(columns, structure, Change::kLinear, prior),
                 reinterpret_cast<Spread<float>*>(floats), a.image("variance", out)},
        workspace);
  }

 private:
  Workspace to_workspace(const Tensor& scratch) const {
    return Workspace(scratch.data<uint8_t>("workspace", place_, {Tensor::kAny}), scratch.size(0));
  }

  template <class Operation, class... Rest>
  void run(Operation operation, Rest&&... rest) const {
    SignalWatch watch;
    Context context = context_;
    context.watch = &watch;
    try {
      const py::gil_scoped_release unlocked;
      operation(context, rest...);
    } catch (const Stopped&) {
      throw py::error_already_set();
    }
  }

  const Backend* backend_ = nullptr;
  Context context_;
  Place place_;
};

// Faulting in fresh memory by small pages can cost more than the kernels that fill it.
void prefer_huge_pages([[maybe_unused]] uintptr_t address, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t first = divide_up(address, kHuge) * kHuge,
                  end = (address + bytes) / kHuge * kHuge;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

}  // namespace
}  // namespace poptimal

PYBIND11_MODULE(_native, module) {
  using namespace poptimal;
  std::vector<std::string> names;
  for (const Backend* backend : available_backends()) names.push_back(backend->name);
  py::dict strides;
  for (const std::string& name : kLayouts)
    strides[name.c_str()] = stride_of(to_enum<Sums>(name, kLayouts));
  strides["spread"] = kSpreadFloats;
  module.attr("BACKENDS") = names;
  module.attr("STRIDES") = strides;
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
  module.attr("LOSS_BLOCK") = std::make_pair(kLossWidth, kLossHeight);
  module.def("score_bytes", &Engine::score_bytes);
  module.def("prefer_huge_pages", &prefer_huge_pages);

  py::class_<Engine>(module, "Engine", py::module_local())
      .def(py::init<const std::string&, int, int, uintptr_t, bool>())
      .def("workspace_bytes", &Engine::workspace_bytes)
      .def("survey", &Engine::survey)
      .def("render", &Engine::render)
      .def("moments", &Engine::moments)
      .def("accumulate", &Engine::accumulate)
      .def("score", &Engine::score)
      .def("variance", &Engine::variance);
}
