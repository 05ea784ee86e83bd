// Feeds the lift: packs the Gaussians that a view blends into lanes.
#pragma once

#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {

// sightings.cpp
void load_sighting(const Moments& p, int view, const int* ids, const int* slots,
                   Sighting<Lanes>& s);

// Calls visit(sighting, ids, count) for the Gaussians in [first, end) that the view blends, at most
// kChunk. The lanes from `count` on repeat the last Gaussian.
template <class Visit>
POPTIMAL_INLINE void for_each_sighting(const Moments& p, int view, int first, int end,
                                       Visit visit) {
  int ids[kChunk], slots[kChunk], count = 0;
  for_each_splat(p, view, first, end, [&](int gaussian, int slot) {
    ids[count] = gaussian;
    slots[count] = slot;
    count += p.sums[size_t(slot) * p.stride] > 0.f;
  });
  pad_ids(ids, count);
  pad_ids(slots, count);
  Sighting<Lanes> sighting;
  for (int i = 0; i < count; i += kLanes) {
    load_sighting(p, view, ids + i, slots + i, sighting);
    visit(sighting, ids + i, std::min(kLanes, count - i));
  }
}

}  // namespace poptimal::POPTIMAL_ISA
