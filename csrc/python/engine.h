// Python's Engine: it checks each call's arguments, and runs a back end without the GIL.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "backends.h"
#include "python/arguments.h"

namespace poptimal {

// Runs Python's signal handlers now and then, on the calling thread, so that Ctrl-C is heard.
class SignalWatch final : public Watch {
 public:
  bool should_stop() override {
    if (!raised_ && std::this_thread::get_id() == caller_ && Clock::now() > next_) {
      const pybind11::gil_scoped_acquire locked;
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
inline std::atomic<bool> timing{false};
inline std::atomic<int64_t> stage_clock[int(Stage::kCount)];

// Turns the clock on or off. Returns the threads' seconds in each stage since the last call.
inline pybind11::dict time_stages(bool on) {
  timing = on;
  pybind11::dict seconds;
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

  size_t lists_bytes(int views, int splats, int64_t entries, int width, int height) const {
    return backend_->lists_bytes(context_, {views, splats, entries, width, height});
  }

  static size_t score_bytes(int views, int64_t splats) {
    Workspace sizing;
    sizing.take<double>(std::max<int64_t>(views * kScoreParts, splats));
    return sizing.used();
  }

  void cull(Record scene, Record settings, const Tensor& cameras, const Tensor& masks,
            const Tensor& totals, bool inspect) const {
    const ViewSet views = to_views(place_, scene, settings, cameras, masks);
    int64_t* rows = totals.data<int64_t>("totals", place_, {views.count, 3});
    run(backend_->cull, Cull{views, reinterpret_cast<Totals*>(rows), inspect});
  }

  void render(Record batch, Record images, const Tensor& scratch, const Maybe& lists) const {
    const Arguments a(place_, batch);
    const auto image = [&](const char* name) { return a.image(name, images.get<Maybe>(name)); };
    const Render p{a.batch,
                   a.image("color", images.get("color"), true),
                   image("depth"),
                   image("alpha"),
                   image("median"),
                   a.image<int>("counter", images.get<Maybe>("counter")),
                   a.rows<int>("radii", images.get<Maybe>("radii"), a.batch.scene.count),
                   image("pairs")};

    run_with_lists(backend_->render, p, scratch, lists);
  }

  void moments(Record batch, const std::string& layout, const Tensor& sums, Record pixels,
               const Tensor& scratch, const Maybe& lists) const {
    const Arguments a(place_, batch);
    const auto image = [&](const char* name) { return a.image(name, pixels.get<Maybe>(name)); };
    const Maybe losses = pixels.get<Maybe>("losses");
    const Moments p{a.summed(layout, sums),
                    image("weights"),
                    a.image("color", pixels.get<Maybe>("color"), true),
                    image("depth"),
                    image("alpha"),
                    a.image("losses", losses, false, kLossWidth, kLossHeight)};
    require(bool(losses) == is_fit(p.layout), "losses go with gauss_newton");
    for (const int shift : p.shift)
      require(shift == 0, "new sums must be in the order of the slots");
    run_with_lists(backend_->moments, p, scratch, lists);
  }

  void accumulate(Record batch, const std::string& layout, const Tensor& sums, Record chosen,
                  const std::string& name, const Tensor& values, int first, Record centers) const {
    const Arguments a(place_, batch);
    const SummedBatch summed = a.summed(layout, sums);
    const auto structure = to_enum<Structure>(name, kStructures);
    const Columns columns = to_columns(chosen, a.batch.scene.coefficients);
    const int64_t rows = values.size(0);
    const int count = a.batch.scene.count;
    require(first >= 0 && first % kMaskBits == 0 && first + rows <= count,
            "bad range of Gaussians");
    require(structure != Structure::kGradient || summed.layout == Sums::kGradient ||
                is_fit(summed.layout),
            "those sums hold no gradient");
    void* data = to_values(place_, values, structure, columns.size);
    Accumulate p{summed, columns, structure, data, first, int(rows), nullptr, 0, {}};
    if (!centers.is_none()) {
      const Tensor out = centers.get("values");
      require(out.size(2) >= 2, "centers need two columns");
      p.center_stride = out.size(2);
      p.centers = a.rows<float>("centers", out, count, p.center_stride);
      std::copy_n(centers.get<std::array<float, 2>>("scale").begin(), 2, p.center_scale);
    }
    run(backend_->accumulate, p);
  }

  void factorize(Record chosen, const std::string& name, const std::string& change_name,
                 double regularization, const Tensor& values, const Tensor& quats,
                 const Maybe& rows, const Tensor& factor, const Maybe& traces,
                 const Maybe& scales) const {
    const Columns columns = to_columns(chosen);
    const auto structure = to_enum<Structure>(name, kStructures);
    const auto change = to_enum<Change>(change_name, kChanges);
    const int64_t count = values.size(0);
    const int width = factor_width(structure, change, columns);
    require(bool(scales) == (change == Change::kScaledFall), "scales go with scaled_fall");
    const int idle = scales && structure == Structure::kDiagonal
                         ? std::max<int>(0, values.size(1) - columns.size)
                         : 0;
    run(backend_->factorize,
        Factorize{columns, structure, change, regularization,
                  to_values(place_, values, structure, columns.size + idle),
                  scales ? scales->data<float>("scales", place_, {count, columns.size}) : nullptr,
                  quats.data<float>("quats", place_, {count, 4}),
                  rows ? rows->data<int64_t>("rows", place_, {Tensor::kAny}) : nullptr,
                  int(rows ? rows->size(0) : count),
                  factor.data<float>("factor", place_, {count, width}), width,
                  traces ? traces->data<double>("traces", place_, {count}) : nullptr, idle});
  }

  void pair_eigenvalues(const Tensor& values, const Tensor& out) const {
    const int64_t rows = values.size(0);
    const int size = out.size(1);
    run(backend_->pair_eigenvalues,
        PairEigenvalues{
            rows * divide_up(size, 2),
            values.data<double>("values", place_, {rows, stored_width(Structure::kBlock2, size)}),
            out.data<double>("eigenvalues", place_, {rows, size}), size});
  }

  void score(Record batch, const std::string& layout, const Tensor& sums, Record chosen,
             const std::string& structure, const std::string& name, const Tensor& factor,
             const Maybe& weights, const Tensor& changes, const Tensor& scratch) const {
    const Arguments a(place_, batch);
    const auto change = to_enum<Change>(name, kChanges);
    Workspace workspace = to_workspace(scratch);
    run(backend_->score,
        Score{a.summed(layout, sums), a.covariance(chosen, structure, change, factor), change,
              weights ? weights->data<float>("weights", place_, {a.batch.scene.count}) : nullptr,
              a.rows<double>("changes", changes)},
        workspace);
  }

  void variance(Record batch, const Tensor& projected, Record chosen, const std::string& structure,
                const Tensor& factor, const Tensor& out, const Tensor& scratch) const {
    const Arguments a(place_, batch);
    float* floats =
        projected.data<float>("projected", place_, {a.batch.extent.splats, kProjectedFloats});
    Workspace workspace = to_workspace(scratch);
    run(backend_->variance,
        Variance{a.batch, a.covariance(chosen, structure, Change::kLinear, factor),
                 reinterpret_cast<ProjectedFactor<float>*>(floats), a.image("variance", out)},
        workspace);
  }

  Place place() const { return place_; }
  void run_aria(const aria::Task& task) const { run(backend_->run_aria, task); }
  void run_space(const space::Task& task) const { run(backend_->run_space, task); }
  template <class Operation, class Parameters>
  void run_on(Operation Backend::* operation, const Tensor& scratch, const Parameters& p) const {
    Workspace workspace = to_workspace(scratch);
    run(backend_->*operation, p, workspace);
  }

 private:
  Workspace to_workspace(const Tensor& scratch) const {
    return Workspace(scratch.data<uint8_t>("workspace", place_, {Tensor::kAny}), scratch.size(0));
  }

  template <class Operation, class Parameters>
  void run_with_lists(Operation operation, const Parameters& p, const Tensor& scratch,
                      const Maybe& lists) const {
    Workspace workspace = to_workspace(scratch);
    if (!lists) return run(operation, p, workspace, nullptr);
    Workspace kept(lists->data<int8_t>("lists", place_, {Tensor::kAny}), lists->size(0));
    run(operation, p, workspace, &kept);
  }

  template <class Operation, class... Rest>
  void run(Operation operation, Rest&&... rest) const {
    SignalWatch watch;
    Context context = context_;
    context.watch = &watch;
    context.clock = timing ? stage_clock : nullptr;
    try {
      const pybind11::gil_scoped_release unlocked;
      operation(context, rest...);
    } catch (const Stopped&) {
      throw pybind11::error_already_set();
    }
  }

  const Backend* backend_ = nullptr;
  Context context_;
  Place place_;
};

}  // namespace poptimal
