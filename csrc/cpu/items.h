// Runs tasks whose items share nothing.
#pragma once

#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {

constexpr int64_t kRun = 1024;  // items

template <class Task>
void for_each(const Context& context, int64_t count, Task task) {
  parallel_for(context, Stage::kCount, count, task);
}

// A thread takes runs of items.
template <class Items>
void run_items(const Context& context, const Items& items) {
  for_each(context, divide_up(items.count, kRun), [&](int64_t number) {
    const Items own = items;  // so that its stores cannot alias its fields
    const int64_t end = std::min(own.count, (number + 1) * kRun);
    for (int64_t i = number * kRun; i < end; ++i) own(i);
  });
}

}  // namespace poptimal::POPTIMAL_ISA
