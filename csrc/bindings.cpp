// The extension module. poptimal_cuda/_backend.py describes it to Python.
#include "aria/bindings.h"

#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <thread>

#include "arguments.h"
#include "backends.h"
#include "cameras.h"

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

// For the benchmark, which times all calls in the process at once.
std::atomic<bool> timing{false};
std::atomic<int64_t> stage_clock[int(Stage::kCount)];

// Turns the clock on or off. Returns the threads' seconds in each stage since the last call.
py::dict time_stages(bool on) {
  timing = on;
  py::dict seconds;
  for (size_t i = 0; i < kStages.size(); ++i)
    seconds[kStages[i].c_str()] = 1e-9 * stage_clock[i].exchange(0);
  return seconds;
}

// A back end, with the threads or the stream of one call.
class Engine {
 public:
  Engine(const std::string& name, int threads, int device, uintptr_t stream, bool ordered)
      : context_{threads, nullptr, nullptr, device, reinterpret_cast<void*>(stream), ordered} {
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
    return std::max(score_bytes(views, splats),
                    backend_->workspace_bytes(context_, extent, stride, available));
  }

  static size_t score_bytes(int views, int64_t splats) {
    Workspace sizing;
    sizing.take<double>(std::max<int64_t>(views * kScoreParts, splats));
    return sizing.used();
  }

  void survey(const SceneArgument& scene, const RulesArgument& rules, const Tensor& cameras,
              const Tensor& words, const Tensor& totals, bool inspect) const {
    const Views views = to_views(place_, scene, rules, cameras, words);
    int64_t* rows = totals.data<int64_t>("totals", place_, {views.count, 3});
    run(backend_->survey, Survey{views, reinterpret_cast<Totals*>(rows), inspect});
  }

  void render(const BatchArgument& batch,
              const std::tuple<Tensor, Maybe, Maybe, Maybe, Maybe, Maybe, Maybe>& images,
              const Tensor& scratch) const {
    const Arguments a(place_, batch);
    const auto& [colour, depth, alpha, median, counter, radii, pairs] = images;
    require(bool(radii) == bool(median) && bool(radii) == bool(counter), "an image is missing");
    Workspace workspace = to_workspace(scratch);
    run(backend_->render,
        Render{a.batch, a.image("color", colour, true), a.image("depth", depth),
               a.image("alpha", alpha), a.image("median", median), a.image<int>("counter", counter),
               a.rows<int>("radii", radii, a.batch.scene.count), a.image("pairs", pairs)},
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
    const Selection selection = to_selection(columns, a.batch.scene.coefficients);
    const int64_t rows = values.size(0);
    const int count = a.batch.scene.count;
    require(first >= 0 && first % kWordBits == 0 && first + rows <= count,
            "bad range of Gaussians");
    require(structure != Structure::kGradient || lifting.layout == Sums::kGradient ||
                lifting.layout == Sums::kGaussNewton,
            "those sums hold no gradient");
    void* data = to_values(place_, values, structure, selection.size);
    run(backend_->accumulate, Accumulate{lifting, selection, structure, data, first, int(rows),
                                         a.rows<float>("centres", centres, count, 2)});
  }

  void factor(const ColumnsArgument& columns, const std::string& name,
              const std::string& change_name, double regularization, const Tensor& values,
              const Tensor& quats, const Maybe& rows, const Tensor& prior,
              const Maybe& traces) const {
    const Selection selection = to_selection(columns);
    const auto structure = to_enum<Structure>(name, kStructures);
    const auto change = to_enum<Change>(change_name, kChanges);
    const int64_t count = values.size(0);
    const int width = prior_width(structure, change, selection);
    run(backend_->factor,
        Factor{selection, structure, change, regularization,
               to_values(place_, values, structure, selection.size),
               quats.data<float>("quats", place_, {count, 4}),
               rows ? rows->data<int64_t>("rows", place_, {Tensor::kAny}) : nullptr,
               int(rows ? rows->size(0) : count),
               prior.data<float>("prior", place_, {count, width}), width,
               traces ? traces->data<double>("traces", place_, {count}) : nullptr});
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

  Place place() const { return place_; }
  void run_aria(const aria::Task& task) const { run(backend_->run_aria, task); }

 private:
  Workspace to_workspace(const Tensor& scratch) const {
    return Workspace(scratch.data<uint8_t>("workspace", place_, {Tensor::kAny}), scratch.size(0));
  }

  template <class Operation, class... Rest>
  void run(Operation operation, Rest&&... rest) const {
    SignalWatch watch;
    Context context = context_;
    context.watch = &watch;
    context.clock = timing ? stage_clock : nullptr;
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
  module.attr("FARTHEST_CELL") = aria::kFarthest;
  module.attr("LONGEST_RAY") = aria::kLongestRay;
  module.attr("ROUNDING") = kRounding;
  module.def("limit", [](const std::string& form, int field) {
    require(field >= 0 && field < kFields, "no such field");
    const Range range = limit(to_enum<Form>(form, kForms), field);
    return std::make_pair(range.low, range.high);
  });
  module.def("prior_width", [](const ColumnsArgument& columns, const std::string& structure,
                               const std::string& change) {
    return prior_width(to_enum<Structure>(structure, kStructures),
                       to_enum<Change>(change, kChanges), to_selection(columns));
  });
  module.def("find_fault", &find_fault);
  module.def("camera_table", &camera_table);
  module.def("time_stages", &time_stages);
  module.def("score_bytes", &Engine::score_bytes);
  module.def("prefer_huge_pages", &prefer_huge_pages);

  py::class_<Engine> engine(module, "Engine", py::module_local());
  aria::bind(engine);
  engine.def(py::init<const std::string&, int, int, uintptr_t, bool>())
      .def("workspace_bytes", &Engine::workspace_bytes)
      .def("survey", &Engine::survey)
      .def("render", &Engine::render)
      .def("moments", &Engine::moments)
      .def("accumulate", &Engine::accumulate)
      .def("factor", &Engine::factor)
      .def("score", &Engine::score)
      .def("variance", &Engine::variance);
}
