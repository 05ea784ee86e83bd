// All that poptimal_cuda.aria asks of a back end.
#pragma once

#include <variant>

#include "aria/features.h"

namespace poptimal::aria {

struct Task {
  std::variant<Support, Cover, Project<float>, Project<double>, Unproject, Sample, Pool, Unpool>
      what;
};

}  // namespace poptimal::aria
