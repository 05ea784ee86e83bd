// The target-support features: what one cell adds to each of a candidate's sums.
#pragma once

#include "math/camera/lens.h"
#include "space/dda.h"

namespace poptimal::aria {

// u_vis, u_info, u_dir, u_signed, and the support whose novelty passes a threshold.
constexpr int kFeatures = 5;

// Points and cameras for each of several states. Padding is NaN.
struct States {
  const float* points;  // [states, size, 3]
  const Lens* lenses;   // [states, views]
  int states, size, views;
  Span span;
};

struct Support : States {
  const float *chances, *counts;  // [states, size]
  const float *first, *second;    // [states, size, 3] and [states, size, 9]
  float regularization, direction_weight, threshold;
  space::Occluders occluders;
  double* partials;  // [states, parts, views, kFeatures], to be added up by the caller
  int parts;         // each takes every parts-th run of cells

  POPTIMAL_INLINE bool counts_at(int64_t cell) const {
    const float* p = points + 3 * cell;
    return chances[cell] > 0.f && dot3(p, p) < 1e36f;
  }
  POPTIMAL_INLINE double* sums(int state, int part, int view) const {
    return partials + ((int64_t(state) * parts + part) * views + view) * kFeatures;
  }
};

// All of a cell that no camera changes.
template <class F>
struct Cell {
  F point[3], first[3];
  F second[6];  // xx, yy, zz, and twice xy, xz and yz
  F chance, information, trace, inverse_trace;

  // `point`, `first` and `chance` must be set.
  POPTIMAL_INLINE void prepare(const Support& p, F count, const F* moment) {
    POPTIMAL_UNROLL
    for (int i = 0; i < 3; ++i) second[i] = moment[4 * i];
    second[3] = moment[1] + moment[3], second[4] = moment[2] + moment[6];
    second[5] = moment[5] + moment[7];
    trace = second[0] + second[1] + second[2];
    inverse_trace = select(trace > 1e-30f, 1.f / trace, F(0.f));
    information = log_one_plus(chance / (count + p.direction_weight * trace + p.regularization));
  }

  POPTIMAL_INLINE void add(const Seen<F>& s, float threshold, F* sums) const {
    const F *r = s.ray, inverse_distance = 1.f / square_root(dot3(r, r));
    const F along = (r[0] * (second[0] * r[0] + second[3] * r[1] + second[4] * r[2]) +
                     r[1] * (second[1] * r[1] + second[5] * r[2]) + r[2] * (second[2] * r[2])) *
                    (inverse_distance * inverse_distance);
    const F novelty = maximum(1.f - along * inverse_trace, F(0.f));
    const F facing =
        maximum(0.25f * (trace + along) - 0.5f * dot3(r, first) * inverse_distance, F(0.f));
    const F terms[kFeatures] = {chance, information, chance * novelty, chance / (1.f + facing),
                                select(novelty > threshold, chance, F(0.f))};
    POPTIMAL_UNROLL
    for (int i = 0; i < kFeatures; ++i) sums[i] = select(s.inside, sums[i] + terms[i], sums[i]);
  }
};

// Whether each camera sees each point. An item is a (state, view, point).
struct Cover : States {
  int64_t count;
  space::Occluders occluders;
  int8_t* visible;

  POPTIMAL_INLINE void operator()(int64_t i) const {
    const Lens& lens = lenses[i / size];
    const float* point = points + (i / size / views * size + i % size) * 3;
    visible[i] = see(lens, point, span).inside &&
                 !(occluders.map.count && occluders.hide(lens.camera.eye, point));
  }
};

}  // namespace poptimal::aria
