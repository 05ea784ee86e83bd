// Sorts one tile's list by depth. The list fits in a core's cache, where the whole view would not.
#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

constexpr int kShortList = 24;
constexpr int kAhead = 48;  // entries
constexpr int kDigitBits = 8, kDigits = 1 << kDigitBits;

void insertion_sort(SortKey* keys, int length) {
  for (int i = 1; i < length; ++i) {
    const SortKey key = keys[i];
    int at = i;
    for (; at > 0 && keys[at - 1].depth > key.depth; --at) keys[at] = keys[at - 1];
    keys[at] = key;
  }
}

}  // namespace

void sort_by_depth(const TileList& list, const Splat* splats) {
  // Depths are positive, so their bits sort as they do.
  uint32_t nearest = UINT32_MAX, farthest = 0;
  for (int i = 0; i < list.length; ++i) {
    __builtin_prefetch(&splats[list.slots[std::min(i + kAhead, list.length - 1)]].depth);
    uint32_t depth;
    std::memcpy(&depth, &splats[list.slots[i]].depth, sizeof depth);
    list.order[i] = {depth, i};
    nearest = std::min(nearest, depth);
    farthest = std::max(farthest, depth);
  }
  if (list.length <= kShortList) return insertion_sort(list.order, list.length);

  int starts[4][kDigits] = {};
  for (int i = 0; i < list.length; ++i) {
    const uint32_t depth = list.order[i].depth -= nearest;
    for (int pass = 0; pass < 3; ++pass) ++starts[pass][depth >> kDigitBits * pass & (kDigits - 1)];
  }
  const int passes = (farthest - nearest) >> 3 * kDigitBits ? 4 : 3;
  if (passes == 4)
    for (int i = 0; i < list.length; ++i) ++starts[3][list.order[i].depth >> 3 * kDigitBits];
  int totals[4] = {};
  for (int digit = 0; digit < kDigits; ++digit)
    for (int pass = 0; pass < 4; ++pass)
      totals[pass] += std::exchange(starts[pass][digit], totals[pass]);

  SortKey *from = list.order, *to = &list.spare->key;
  for (int pass = 0; pass < passes; ++pass, std::swap(from, to))
    for (int i = 0; i < list.length; ++i)
      to[starts[pass][from[i].depth >> kDigitBits * pass & (kDigits - 1)]++] = from[i];
  if (from != list.order) std::memcpy(list.order, from, list.length * sizeof(SortKey));
}

}  // namespace poptimal::POPTIMAL_ISA
