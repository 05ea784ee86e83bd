// The tasks that move features between images, points and cameras.
#pragma once

#include "aria/support.h"

namespace poptimal::aria {

// An item is a (view, point).
template <class F>
struct Project {
  int64_t count;
  const F* points;
  int size;
  const Lens* lenses;
  Span span;
  F* places;  // [4, count]: x, y, camera z and the distance
  int8_t* inside;

  POPTIMAL_INLINE void operator()(int64_t i) const {
    const Seen<F> s = see(lenses[i / size], points + i % size * 3, span);
    places[i] = s.x, places[count + i] = s.y, places[2 * count + i] = s.depth;
    places[3 * count + i] = square_root(dot3(s.ray, s.ray));
    inside[i] = s.inside;
  }
};

// An item is a (view, row, column) of a grid over each image.
struct Unproject {
  int64_t count;
  const Lens* lenses;
  int width, height;
  double* directions;

  POPTIMAL_INLINE void operator()(int64_t i) const {
    const Lens& lens = lenses[i / width / height];
    unproject(lens, (i % width + 0.5) * lens.camera.width / width,
              (i / width % height + 0.5) * lens.camera.height / height, directions + 3 * i);
  }
};

// Adds up weighted bilinear samples of feature maps, over the frames.
struct Sample {
  const float* maps;  // [frames, channels, height, width]
  int64_t strides[4];
  int frames, channels, height, width, size;
  const float *x, *y, *weights;  // [frames, size]; x and y from 0 to 1 across the image
  float* sums;                   // [size, channels]

  // Past the outermost centers a map keeps its edge's value.
  struct Taps {
    const float* corner;
    int64_t right, below;
    float across, down, weight;

    POPTIMAL_INLINE float operator()(int64_t channel_offset) const {
      const float* at = corner + channel_offset;
      const float top = at[0] + across * (at[right] - at[0]);
      const float bottom = at[below] + across * (at[below + right] - at[below]);
      return weight * (top + down * (bottom - top));
    }
  };
  POPTIMAL_INLINE bool uses(int frame, int point) const {
    return weights[int64_t(frame) * size + point] > 0.f;
  }
  POPTIMAL_INLINE Taps taps(int frame, int point) const {
    const int64_t i = int64_t(frame) * size + point;
    const auto held = [](float at, float most) { return at > 0.f ? at < most ? at : most : 0.f; };
    const float u = held(x[i] * width - 0.5f, width - 1),
                v = held(y[i] * height - 0.5f, height - 1);
    const int column = u, row = v;
    return {maps + frame * strides[0] + row * strides[2] + column * strides[3],
            column + 1 < width ? strides[3] : 0,
            row + 1 < height ? strides[2] : 0,
            u - column,
            v - row,
            weights[i]};
  }
};

// Pools of points: those that a mask admits and, if there are lenses, that each view sees.
struct Pools {
  const float* coordinates;  // [states, 3, size]
  const Lens* lenses;        // [states, views], if given
  const int8_t* admitted;    // [states, size]
  const float* features;     // [states, size, channels]
  int states, size, views, channels;
  Span span;

  POPTIMAL_INLINE bool holds(int state, int view, int point) const {
    if (!admitted[int64_t(state) * size + point]) return false;
    const float* x = coordinates + int64_t(state) * 3 * size + point;
    const float place[3] = {x[0], x[size], x[2 * int64_t(size)]};
    return !lenses || see(lenses[state * views + view], place, span).inside;
  }
  POPTIMAL_INLINE const float* row(int state, int point) const {
    return features + (int64_t(state) * size + point) * channels;
  }
};

// One channel of one pool. Float64 keeps the spread of a feature that is far from zero.
POPTIMAL_INLINE void tally(float x, int point, double& sum, double& squares, float& most, int& at) {
  sum += x;
  squares += double(x) * x;
  at = x > most ? point : at;
  most = x > most ? x : most;
}

struct Pool : Pools {
  float* results;   // [3, states, views, channels]: mean, max and std; zeros for an empty pool
  int64_t* best;    // [states, views, channels]: the first point that has the max, or 0
  int64_t* counts;  // [states, views]

  POPTIMAL_INLINE void finish(int pool, int channel, int count, double sum, double squares,
                              float most, int at) const {
    const int64_t i = int64_t(pool) * channels + channel,
                  plane = int64_t(states) * views * channels;
    const double mean = count ? sum / count : 0, power = count ? squares / count : 0;
    const double variance = power - mean * mean;
    results[i] = mean;
    results[plane + i] = count ? most : 0.f;
    results[2 * plane + i] = variance <= 1e-13 * power ? 0 : sqrt(variance);  // less is rounding
    best[i] = at;
    if (channel == 0) counts[pool] = count;
  }
};

// The gradient through means and stds: each member's row gets level + slope (feature - mean).
// An item is a (state, point), of whose channels it takes every `step`-th from `first` on.
struct Unpool : Pools {
  int64_t count;
  const float* terms;  // [states, views, 3, channels]: level, slope and mean
  float* gradients;    // as `features`; added to

  POPTIMAL_INLINE void operator()(int64_t i, int first = 0, int step = 1) const {
    const int state = i / size, point = i % size;
    const float* x = row(state, point);
    float* __restrict out = gradients + i * channels;
    for (int view = 0; view < views; ++view) {
      if (!holds(state, view, point)) continue;
      const float* t = terms + (int64_t(state) * views + view) * 3 * channels;
      for (int c = first; c < channels; c += step)
        out[c] += t[c] + t[channels + c] * (x[c] - t[2 * channels + c]);
    }
  }
};

}  // namespace poptimal::aria
