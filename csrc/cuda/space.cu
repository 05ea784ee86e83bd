// The tasks of the ray map. A thread owns a ray or a cell. No atomics.
#include "cuda/items.cuh"
#include "space/tasks.h"

namespace poptimal::cuda {

void run_space(const Context& context, const space::Task& task) {
  const OnDevice device(context);
  std::visit([&](auto p) { launch_items(context, item_kernel<decltype(p)>, p.count, p); },
             task.what);
}

}  // namespace poptimal::cuda
