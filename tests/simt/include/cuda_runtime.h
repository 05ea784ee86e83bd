// As much of CUDA as csrc/cuda uses, for a host compiler. Each CUDA thread runs as a fiber.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
extern dim3 threadIdx, blockIdx;

using cudaStream_t = void*;
enum cudaError_t { cudaSuccess, cudaErrorLaunchFailure };
enum cudaFuncAttribute { cudaFuncAttributePreferredSharedMemoryCarveout };
constexpr int cudaSharedmemCarveoutMaxShared = 100;

namespace simt {

// Runs `work` with device memory open, after checking the stream and the current device.
cudaError_t on_device(cudaStream_t stream, const std::function<void()>& work);
cudaError_t launch(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                   const std::function<void()>& thread);
void* shared_memory();
void* static_shared_memory(size_t bytes);  // for a kernel that was launched with no other

// Waits for the warp, or the block, to reach the same line. Returns what the warp's lanes brought.
const uint64_t* meet(bool whole_block, unsigned mask, uint64_t value, int line);

}  // namespace simt

const char* cudaGetErrorString(cudaError_t);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);

inline cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  return simt::on_device(stream, [&] { std::memset(to, value, bytes); });
}

template <class Parameters>
cudaError_t cudaFuncSetAttribute(void (*)(Parameters), cudaFuncAttribute, int) {
  return cudaSuccess;
}

template <class Parameters>
Parameters parameters_of(void (*kernel)(Parameters));

template <class Kernel>
cudaError_t cudaLaunchKernel(Kernel* kernel, dim3 grid, dim3 block, void** arguments,
                             size_t shared_bytes, cudaStream_t stream) {
  using Parameters = decltype(parameters_of(kernel));
  static_assert(sizeof(Parameters) <= 4096, "a kernel's parameters are limited to 4 KB");
  const Parameters& parameters = *static_cast<Parameters*>(arguments[0]);
  return simt::launch(grid, block, shared_bytes, stream, [&] { kernel(parameters); });
}

inline void __syncthreads(int line = __builtin_LINE()) { simt::meet(true, ~0u, 0, line); }
inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE()) {
  simt::meet(false, mask, 0, line);
}

inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  const uint64_t* votes = simt::meet(false, mask, vote, line);
  unsigned bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= unsigned(votes[lane]) << lane;
  return bits;
}

template <class T>
T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  const uint64_t* values = simt::meet(false, mask, bits, line);
  std::memcpy(&value, values + lane % 32, sizeof value);
  return value;
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flip, int line = __builtin_LINE()) {
  return __shfl_sync(mask, value, threadIdx.x ^ flip, line);
}

template <class T>
T __ldg(const T* from) {
  return *from;
}
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __float_as_uint(float x) {
  unsigned bits;
  std::memcpy(&bits, &x, sizeof bits);
  return bits;
}
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
