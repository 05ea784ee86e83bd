#include "cpu/stages.h"

#define POPTIMAL_QUOTE(name) #name
#define POPTIMAL_NAME(name) POPTIMAL_QUOTE(name)

namespace poptimal::POPTIMAL_ISA {

// A constant, so that no code for this instruction set runs before the processor is known to have
// it.
extern const Backend kBackend = {POPTIMAL_NAME(POPTIMAL_ISA),
                                 false,
                                 workspace_bytes,
                                 lists_bytes,
                                 cull,
                                 render,
                                 moments,
                                 accumulate,
                                 factorize,
                                 pair_eigenvalues,
                                 score,
                                 variance,
                                 pose,
                                 pose_gradient,
                                 run_aria,
                                 run_space};

}  // namespace poptimal::POPTIMAL_ISA
