// Stands in for csrc/cuda/primitives.cuh.
#pragma once

#include <cuda_runtime.h>

namespace simt {
void count_atomic(const void* address, size_t alignment);
}

namespace poptimal::cuda {

template <class T>
T* shared_memory() {
  return static_cast<T*>(simt::shared_memory());
}

template <class T>
T& shared_object() {
  return *static_cast<T*>(simt::static_shared_memory(sizeof(T)));
}

constexpr bool kAmpleSharedMemory = SIMT_ARCHITECTURE == 90;
constexpr int kAtomicWidth = SIMT_ARCHITECTURE >= 90 ? 4 : 1;
inline void add_atomically(float* to, const float* v) {
  simt::count_atomic(to, kAtomicWidth * sizeof(float));
  for (int i = 0; i < kAtomicWidth; ++i) to[i] += v[i];
}

}  // namespace poptimal::cuda
