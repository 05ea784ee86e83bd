#include "backends.h"

namespace poptimal {

namespace avx512 {
extern const Backend kBackend;
}
namespace avx2 {
extern const Backend kBackend;
}
namespace baseline {
extern const Backend kBackend;
}
namespace cuda {
const Backend& backend();
}

std::vector<const Backend*> available_backends() {
  std::vector<const Backend*> found;
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                        __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    found.push_back(&avx512::kBackend);
  if (has_avx2) found.push_back(&avx2::kBackend);
#endif
  found.push_back(&baseline::kBackend);
#ifdef POPTIMAL_CUDA_BUILD
  found.push_back(&cuda::backend());
#endif
  return found;
}

std::string cuda_build() {
#ifdef POPTIMAL_CUDA_BUILD
  return POPTIMAL_CUDA_BUILD;
#else
  return "";
#endif
}

}  // namespace poptimal
