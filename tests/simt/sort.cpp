// Stands in for csrc/cuda/sort.cu.
#include <algorithm>
#include <numeric>
#include <vector>

#include "cuda/stages.cuh"

namespace poptimal::cuda {

size_t sort_scratch_bytes(int count) { return 1024 + count / 8; }

void sort_pairs(const Context& context, SortBuffers& b, int count, int first_bit, int end_bit,
                void* scratch, size_t bytes) {
  if (end_bit > 32 || bytes < sort_scratch_bytes(count)) throw std::logic_error("a bad sort");
  check(simt::on_device(context.stream, [&] {
    const auto digits = [&](int i) {
      return b.keys[i] << (32 - end_bit) >> (32 - end_bit + first_bit);
    };
    std::vector<int> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int i, int j) { return digits(i) < digits(j); });
    for (int i = 0; i < count; ++i) {
      b.other_keys[i] = b.keys[order[i]];
      b.other_values[i] = b.values[order[i]];
    }
    // CUB leaves the spare buffers and its scratch in any state.
    std::fill_n(b.keys, count, ~0u);
    std::fill_n(b.values, count, ~0u);
    std::memset(scratch, 0xff, bytes);
  }));
  b = {b.other_keys, b.keys, b.other_values, b.values};
}

void inclusive_sum(const Context& context, int* values, int count, void*, size_t) {
  check(simt::on_device(context.stream, [&] { std::partial_sum(values, values + count, values); }));
}

}  // namespace poptimal::cuda
