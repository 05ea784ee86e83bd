// Runs tasks whose items share nothing.
#pragma once

#include "cuda/stages.cuh"

namespace poptimal::cuda {

constexpr int kItemThreads = 128;

__device__ __forceinline__ int64_t item() {
  return int64_t(blockIdx.x) * kItemThreads + threadIdx.x;
}

template <class Parameters>
void launch_items(const Context& context, void (*kernel)(Parameters), int64_t count,
                  const Parameters& p) {
  launch(context, kernel, divide_up<int64_t>(count, kItemThreads), kItemThreads, 0, p);
}

// A thread owns an item.
template <class Items>
__global__ void __launch_bounds__(kItemThreads) item_kernel(Items p) {
  if (item() < p.count) p(item());
}

}  // namespace poptimal::cuda
