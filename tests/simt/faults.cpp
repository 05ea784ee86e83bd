// Kernels with planted faults, to show that the emulator finds them.
#include <cuda_runtime.h>

extern "C" int simt_device();
extern "C" int simt_stream();

namespace {

// Without the barrier, what a lane reads depends on whether its neighbour has run.
void pass_along(bool* wrong, bool barrier) {
  int* cells = static_cast<int*>(simt::shared_memory());
  cells[threadIdx.x] = 1;
  if (barrier) __syncwarp();
  if (threadIdx.x > 0 && cells[threadIdx.x - 1] != 1) *wrong = true;
}

void split_warp() {
  if (threadIdx.x % 2)
    __syncwarp();
  else
    __syncwarp();
}

}  // namespace

extern "C" __attribute__((visibility("default"))) const char* simt_try_fault(const char* name) {
  const auto is = [name](const char* other) { return std::strcmp(name, other) == 0; };
  void* stream = is("default stream") ? nullptr : reinterpret_cast<void*>(uintptr_t(simt_stream()));
  const size_t shared_bytes = is("too much shared memory") ? 64 * 1024 : 32 * sizeof(int);
  bool wrong = false;
  cudaSetDevice(simt_device());
  const cudaError_t status = simt::launch(1, 32, shared_bytes, stream, [&] {
    is("split warp") ? split_warp() : pass_along(&wrong, !is("missing barrier"));
  });
  cudaSetDevice(0);
  return status != cudaSuccess ? cudaGetErrorString(status) : wrong ? "wrong result" : "";
}
