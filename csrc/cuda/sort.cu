// The one file that uses CUB, which is slow to compile.
#include <algorithm>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "cuda/stages.cuh"

namespace poptimal::cuda {

size_t sort_scratch_bytes(int count) {
  cub::DoubleBuffer<uint32_t> keys;
  cub::DoubleBuffer<uint32_t> values;
  int* none = nullptr;
  size_t sorting = 0, summing = 0;
  check(cub::DeviceRadixSort::SortPairs(nullptr, sorting, keys, values, count));
  check(cub::DeviceScan::InclusiveSum(nullptr, summing, none, none, count));
  return std::max(sorting, summing);
}

void sort_pairs(const Context& context, SortBuffers& buffers, int count, int first_bit, int end_bit,
                void* scratch, size_t bytes) {
  cub::DoubleBuffer<uint32_t> keys(buffers.keys, buffers.other_keys);
  cub::DoubleBuffer<uint32_t> values(buffers.values, buffers.other_values);
  check(cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, values, count, first_bit, end_bit,
                                        stream_of(context)));
  buffers = {keys.Current(), keys.Alternate(), values.Current(), values.Alternate()};
}

void inclusive_sum(const Context& context, int* values, int count, void* scratch, size_t bytes) {
  check(cub::DeviceScan::InclusiveSum(scratch, bytes, values, values, count, stream_of(context)));
}

}  // namespace poptimal::cuda
