// Adds the operations of pose_operations.h to Python's Engine.
#pragma once

#include "pose_operations.h"
#include "python/engine.h"

namespace poptimal {

inline void bind_pose(pybind11::module_& module, pybind11::class_<Engine>& engine) {
  using T = const Tensor&;
  using E = const Engine&;
  module.attr("STRIDES")["pose"] = kMotionFloats;
  module.def("pose_partial_bytes", &pose_partial_bytes);
  engine.def("pose", [](E e, Record batch, T motions, Record pixels, Record loss, T totals,
                        T partials, T scratch) {
    const Place at = e.place();
    const Arguments a(at, batch);
    const Extent& extent = a.batch.extent;
    const int64_t bytes = pose_partial_bytes(extent.views, extent.width, extent.height);
    float* rows = motions.data<float>("motions", at, {extent.splats, kMotionFloats});
    e.run_on(&Backend::pose, scratch,
             Pose{a.batch,
                  reinterpret_cast<SplatMotion<float>*>(rows),
                  reinterpret_cast<float*>(partials.data<uint8_t>("partials", at, {bytes})),
                  a.image("weights", pixels.get<Maybe>("weights")),
                  a.image("color", pixels.get<Maybe>("color"), true),
                  a.image("depth", pixels.get<Maybe>("depth")),
                  {loss.get<float>("color_weight"), loss.get<float>("min_alpha"),
                   loss.get<float>("huber")},
                  a.rows<double>("totals", totals, kPoseStride)});
  });
  engine.def("pose_gradient", [](E e, Record batch, T sums, T totals, T scratch) {
    const Arguments a(e.place(), batch);
    e.run_on(&Backend::pose_gradient, scratch,
             PoseGradient{a.summed("gradient", sums),
                          a.rows<double>("totals", totals, kPoseGradientStride)});
  });
}

}  // namespace poptimal
