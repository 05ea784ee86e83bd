// The emulated GPU. Blocks run one after another, and a block's threads each run until they have to
// wait. It cannot show races between blocks, a missing atomic, or speed.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "fiber.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

dim3 threadIdx, blockIdx;

namespace simt {
namespace {

constexpr int kWarp = 32, kMaxThreads = 1024;
constexpr size_t kMaxShared = 48 * 1024, kStackBytes = 256 * 1024, kGuardBytes = 64 * 1024;
// Not the defaults, so that work on the default device or stream is caught.
constexpr int kDevice = 1;
constexpr uintptr_t kStream = 77;

enum class State { kReady, kAtWarp, kAtBlock, kDone };

struct Thread {
  Fiber fiber;
  State state;
  int line;
  uint64_t value;
};

struct Region {
  char* start;
  size_t bytes;
};

Thread threads[kMaxThreads];
uint64_t exchanged[kMaxThreads];
Fiber scheduler;
const std::function<void()>* body;
void* shared;
size_t shared_size;
std::vector<Region> regions;
std::string failure;
int current_device = 0;
bool reversed = false;
int64_t launches = 0, atomics = 0;

char* map(size_t bytes, int access) {
  return static_cast<char*>(mmap(nullptr, bytes, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

void protect(int access) {
  for (const Region& region : regions) mprotect(region.start, region.bytes, access);
}

void run_thread() {
  (*body)();
  threads[threadIdx.x].state = State::kDone;
  threads[threadIdx.x].fiber.switch_to(scheduler);
}

// Lets [first, end) go on if all wait in the same way on the same line.
bool release(int first, int end, State state) {
  for (int i = first; i < end; ++i)
    if (threads[i].state != state || threads[i].line != threads[first].line) return false;
  for (int i = first; i < end; ++i) {
    threads[i].state = State::kReady;
    exchanged[i] = threads[i].value;
  }
  return true;
}

// A warp gets as far ahead of the others as it can, which shows a missing block barrier.
void run_warp(int first) {
  do {
    for (int lane = 0; lane < kWarp; ++lane) {
      threadIdx.x = first + (reversed ? kWarp - 1 - lane : lane);
      if (threads[threadIdx.x].state == State::kReady)
        scheduler.switch_to(threads[threadIdx.x].fiber);
    }
  } while (release(first, first + kWarp, State::kAtWarp));
}

void run_block(int count) {
  static char* stacks = map(kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE);
  for (int i = 0; i < count; ++i) {
    // Staggered, or the tops of the stacks would all fall in one set of the cache.
    threads[i].fiber.start(stacks + i * kStackBytes, kStackBytes - i % 64 * 320, run_thread);
    threads[i].state = State::kReady;
  }
  do {
    for (int first = 0; first < count; first += kWarp)
      run_warp(reversed ? count - kWarp - first : first);
  } while (release(0, count, State::kAtBlock));
  for (int i = 0; i < count && failure.empty(); ++i)
    if (threads[i].state != State::kDone)
      failure = "deadlock: thread " + std::to_string(i) + " waits on line " +
                std::to_string(threads[i].line) + " for threads that went elsewhere";
  if (!failure.empty()) ASAN_UNPOISON_MEMORY_REGION(stacks, count * kStackBytes);
}

}  // namespace

cudaError_t on_device(cudaStream_t stream, const std::function<void()>& work) {
  failure.clear();
  ++launches;
  if (current_device != kDevice || reinterpret_cast<uintptr_t>(stream) != kStream) {
    failure = "work was sent to another device or stream than the caller's";
  } else {
    protect(PROT_READ | PROT_WRITE);
    work();
    protect(PROT_NONE);
  }
  return failure.empty() ? cudaSuccess : cudaErrorLaunchFailure;
}

cudaError_t launch(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream,
                   const std::function<void()>& thread) {
  return on_device(stream, [&] {
    if (!grid.x || !grid.y || grid.x > INT32_MAX || grid.y > 65535 || grid.z != 1 || !block.x ||
        block.x > kMaxThreads || block.x % kWarp || block.y * block.z != 1 ||
        shared_bytes > kMaxShared) {
      failure = "invalid launch configuration";
      return;
    }
    body = &thread;
    shared_size = shared_bytes;
    shared = std::malloc(std::max<size_t>(shared_bytes, 1));
    const uint64_t blocks = uint64_t(grid.x) * grid.y;
    for (uint64_t i = 0; i < blocks && failure.empty(); ++i) {
      const uint64_t index = reversed ? blocks - 1 - i : i;
      blockIdx = dim3(index % grid.x, index / grid.x, 0);
      std::memset(shared, 0xff, shared_size);  // NaN as a float, and -1 as an index
      run_block(block.x);
    }
    std::free(shared);
  });
}

void* shared_memory() { return shared; }

void* static_shared_memory(size_t bytes) {
  if (!shared_size) shared = std::memset(std::realloc(shared, bytes), 0xff, shared_size = bytes);
  return shared;
}

const uint64_t* meet(bool whole_block, unsigned mask, uint64_t value, int line) {
  if (mask != ~0u) failure = "only whole warps are emulated";
  const unsigned index = threadIdx.x;
  threads[index].state = whole_block ? State::kAtBlock : State::kAtWarp;
  threads[index].line = line;
  threads[index].value = value;
  threads[index].fiber.switch_to(scheduler);
  return exchanged + index / kWarp * kWarp;
}

void count_atomic(const void* address, size_t alignment) {
  ++atomics;
  if (reinterpret_cast<uintptr_t>(address) % alignment) failure = "misaligned atomic";
}

// Device memory, `offset` bytes past a 256-byte boundary and as near as can be to a guard page.
EXPORT void* simt_allocate(size_t bytes, size_t offset) {
  const size_t padded = (offset + bytes + 255) / 256 * 256;
  const size_t pages = (padded / kGuardBytes + 1) * kGuardBytes;
  char* start = map(pages + kGuardBytes, PROT_NONE);
  mprotect(start, pages, PROT_READ | PROT_WRITE);
  regions.push_back({start, pages});
  char* data = start + pages - padded + offset;
  ASAN_POISON_MEMORY_REGION(start, pages);
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  return data;
}

EXPORT void simt_free_all() {
  for (const Region& region : regions) {
    ASAN_UNPOISON_MEMORY_REGION(region.start, region.bytes);
    munmap(region.start, region.bytes + kGuardBytes);
  }
  regions.clear();
}

EXPORT void simt_open_to_host(int open) { protect(open ? PROT_READ | PROT_WRITE : PROT_NONE); }
EXPORT void simt_reverse(int on) { reversed = on; }
EXPORT int simt_device() { return kDevice; }
EXPORT int simt_stream() { return kStream; }
EXPORT int simt_current_device() { return current_device; }
// The most that a block of one warp has had since the last call.

EXPORT int64_t simt_launches() { return launches; }
EXPORT int64_t simt_atomics() { return atomics; }

}  // namespace simt

const char* cudaGetErrorString(cudaError_t) { return simt::failure.c_str(); }

cudaError_t cudaGetDevice(int* device) {
  *device = simt::current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  simt::current_device = device;
  return cudaSuccess;
}
