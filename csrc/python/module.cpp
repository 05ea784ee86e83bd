// The extension module. poptimal_cuda/engine/backend.py describes it to Python.
#include <sys/mman.h>

#include "python/aria.h"
#include "python/cameras.h"
#include "python/engine.h"
#include "python/pose.h"
#include "python/space.h"

namespace py = pybind11;

namespace poptimal {
namespace {

// Faulting in fresh memory by small pages can cost more than the kernels that fill it.
void prefer_huge_pages([[maybe_unused]] uintptr_t address, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kHuge = 2 << 20;
  const uintptr_t first = divide_up(address, kHuge) * kHuge,
                  end = (address + bytes) / kHuge * kHuge;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
#endif
}

py::slice run_of(size_t first, size_t end) {
  return py::slice(py::int_(first), py::int_(end), py::none());
}

// Where each group of geometric parameters is among a Gaussian's.
py::dict geometry_columns() {
  using namespace py::literals;
  return py::dict("means"_a = run_of(kMean, kScale), "log_scales"_a = run_of(kScale, kQuat),
                  "quats"_a = run_of(kQuat, kOpacity),
                  "logit_opacities"_a = run_of(kOpacity, kGeometry));
}

// Where each field is among the floats of a Lens, in order. A Camera has those before "fisheye".
py::dict lens_columns() {
  const std::pair<const char*, size_t> starts[] = {{"rotation", offsetof(Camera, rotation)},
                                                   {"eye", offsetof(Camera, eye)},
                                                   {"eye_rest", offsetof(Camera, eye_rest)},
                                                   {"focal", offsetof(Camera, fx)},
                                                   {"center", offsetof(Camera, cx)},
                                                   {"size", offsetof(Camera, width)},
                                                   {"fisheye", sizeof(Camera)},
                                                   {"", sizeof(aria::Lens)}};
  py::dict columns;
  for (const auto* field = starts; *field->first; ++field)
    columns[field->first] =
        run_of(field[0].second / sizeof(float), field[1].second / sizeof(float));
  return columns;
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
  strides["projected"] = kProjectedFloats;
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
  module.attr("MASK_BITS") = kMaskBits;
  module.attr("LOSS_BLOCK") = std::make_pair(kLossWidth, kLossHeight);
  module.attr("FARTHEST_CELL") = space::kFarthest;
  module.attr("LONGEST_RAY") = space::kLongestRay;
  module.attr("KEY_BITS") = space::kKeyBits;
  module.attr("BRICK_SHIFT") = space::kBrickShift;
  module.attr("GEOMETRY") = geometry_columns();
  module.attr("LENS_COLUMNS") = lens_columns();
  module.attr("ROUNDING") = kRounding;
  module.def("limit", [](const std::string& form, int field) {
    require(field >= 0 && field < kFields, "no such field");
    const Range range = limit(to_enum<Form>(form, kForms), field);
    return std::make_pair(range.low, range.high);
  });
  module.def("factor_width",
             [](Record columns, const std::string& structure, const std::string& change) {
               return factor_width(to_enum<Structure>(structure, kStructures),
                                   to_enum<Change>(change, kChanges), to_columns(columns));
             });
  module.def("find_fault", &find_fault);
  module.def("inria_lenses", &inria_lenses);
  module.def("camera_table", &camera_table);
  module.def("time_stages", &time_stages);
  module.def("score_bytes", &Engine::score_bytes);
  module.def("prefer_huge_pages", &prefer_huge_pages);

  py::class_<Engine> engine(module, "Engine", py::module_local());
  aria::bind(engine);
  space::bind(engine);
  bind_pose(module, engine);
  engine.def(py::init<const std::string&, int, int, uintptr_t, bool>())
      .def("workspace_bytes", &Engine::workspace_bytes)
      .def("lists_bytes", &Engine::lists_bytes)
      .def("cull", &Engine::cull)
      .def("render", &Engine::render)
      .def("moments", &Engine::moments)
      .def("accumulate", &Engine::accumulate)
      .def("factorize", &Engine::factorize)
      .def("pair_eigenvalues", &Engine::pair_eigenvalues)
      .def("score", &Engine::score)
      .def("variance", &Engine::variance);
}
