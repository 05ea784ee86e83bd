// The tasks of the ray map. No bit depends on the threads.
#include "cpu/items.h"
#include "space/tasks.h"

namespace poptimal::POPTIMAL_ISA {
namespace {

template <class Items>
void run(const Context& context, const Items& items) {
  run_items(context, items);
}

// Neighbouring rays pass the same bricks, so those that were searched for are remembered.
struct RecentBricks {
  const space::Bricks& map;
  struct {
    int x = 1, y = 0, z = 0;  // a brick's first cell, which this is not
    int64_t place = -1;
  } slots[512] = {};

  POPTIMAL_INLINE int64_t find(int x, int y, int z) {
    auto& slot = slots[(x & 56) << 3 | (y & 56) | (z & 56) >> 3];
    x &= ~7, y &= ~7, z &= ~7;
    if (slot.x != x || slot.y != y || slot.z != z) slot = {x, y, z, map.find(x, y, z)};
    return slot.place;
  }
};

template <class Rays>
void follow(const Context& context, const Rays& rays) {
  for_each(context, divide_up(rays.count, kRun), [&](int64_t number) {
    const Rays own = rays;
    RecentBricks recent{rays.map};
    const int64_t end = std::min(own.count, (number + 1) * kRun);
    for (int64_t i = number * kRun; i < end; ++i) own.follow(i, recent);
  });
}

void run(const Context& context, const space::Carve& rays) { follow(context, rays); }
void run(const Context& context, const space::Prospect& rays) { follow(context, rays); }

}  // namespace

void run_space(const Context& context, const space::Task& task) {
  std::visit([&](const auto& what) { run(context, what); }, task.what);
}

}  // namespace poptimal::POPTIMAL_ISA
