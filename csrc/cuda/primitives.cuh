// The device features that plain C++ cannot express. With sort.cu, this is all that the emulator
// replaces, and so all that only a GPU tests.
#pragma once

#include <cuda_runtime.h>

namespace poptimal::cuda {

// The block's dynamic shared memory.
template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ float4 shared_quads[];
  return reinterpret_cast<T*>(shared_quads);
}

// Static shared memory, for a T whose size differs between architectures.
template <class T>
__device__ __forceinline__ T& shared_object() {
  __shared__ T object;
  return object;
}

// Data-center chips from sm_90 on have 228 kB of shared memory for an SM. Others have 64 to 164.
#if __CUDA_ARCH__ >= 900 && __CUDA_ARCH__ < 1200
constexpr bool kAmpleSharedMemory = true;
#else
constexpr bool kAmpleSharedMemory = false;
#endif

// add_atomically adds kAtomicWidth floats, aligned to their size, in one operation.
#if __CUDA_ARCH__ >= 900 && CUDART_VERSION >= 12010
constexpr int kAtomicWidth = 4;
__device__ __forceinline__ void add_atomically(float* to, const float* v) {
  atomicAdd(reinterpret_cast<float4*>(to), make_float4(v[0], v[1], v[2], v[3]));
}
#else
constexpr int kAtomicWidth = 1;
__device__ __forceinline__ void add_atomically(float* to, const float* v) { atomicAdd(to, v[0]); }
#endif

}  // namespace poptimal::cuda
