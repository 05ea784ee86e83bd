// A sparse voxel map, and the DDA (digital differential analyzer) that steps a ray through it.
// Positions are in units of a cell.
#pragma once

#include "math/number.h"

namespace poptimal::space {

// A brick is 8 x 8 x 8 cells, and its key has 21 bits for each axis.
constexpr int kBrickShift = 3, kBrickCells = 512, kKeyBits = 21;
constexpr double kFarthest = 1 << (kKeyBits - 1 + kBrickShift);  // from the origin, in cells
constexpr int kLongestRay = 1 << 16;                             // cells

// A cell's byte: its state, and while a frame is integrated, what that frame did to it.
enum : int8_t { kUnknown = 0, kFree = 1, kOccupied = 2, kState = 3, kMissed = 4, kHit = 8 };

struct Bricks {
  const int64_t* keys;  // [count], ascending
  const int64_t* rows;  // [count]: where each key's brick is
  int count;
  int8_t* states;  // [rows, kBrickCells]

  // The place in `states` of the brick that holds a cell, or -1.
  POPTIMAL_INLINE int64_t find(int x, int y, int z) const {
    const auto field = [](int cell) {
      return int64_t(cell >> kBrickShift) + (1 << (kKeyBits - 1));
    };
    const int64_t key = field(x) << 2 * kKeyBits | field(y) << kKeyBits | field(z);
    int low = 0;
    for (int left = count; left > 1; left -= left / 2)
      if (keys[low + left / 2] <= key) low += left / 2;
    return count && keys[low] == key ? rows[low] * kBrickCells : -1;
  }
};

POPTIMAL_INLINE bool can_traverse(const double* from, const double* to) {
  bool fine = true;
  POPTIMAL_UNROLL
  for (int i = 0; i < 3; ++i)
    fine &= fabs(from[i]) < kFarthest && fabs(to[i]) < kFarthest &&
            fabs(to[i] - from[i]) <= kLongestRay;
  return fine;
}

// Steps from the cell that holds one point to the cell that holds another, a face at a time. With
// a Shift it steps through bricks. Each crossing's time is worked out afresh and alike in both, so
// the bricks are exactly those of the cells.
template <int Shift>
struct Dda {
  struct Axis {
    int at, step, left;
    float plane, start, inverse, next;

    POPTIMAL_INLINE Axis(double from, double to) {
      const int first = int(floor(from)), last = int(floor(to));
      at = first >> Shift;
      step = last > first ? 1 : -1;
      left = step * ((last >> Shift) - at);
      plane = (at + (step > 0)) * (1 << Shift) - first;
      start = from - first;
      inverse = step / maximum(fabsf(float(to - from)), 1e-30f);
      aim();
    }
    POPTIMAL_INLINE void aim() { next = left ? (plane - start) * inverse : INFINITY; }
    // Returns whether it has come into another brick.
    POPTIMAL_INLINE bool cross(float& time) {
      time = next;
      at += step, plane += step * (1 << Shift), --left;
      aim();
      return (at + (step < 0)) % (1 << kBrickShift) == 0;
    }
  } x, y, z;
  int left;          // crossings
  float time = 0.f;  // of the last one, from 0 to 1

  POPTIMAL_INLINE Dda(const double* from, const double* to)
      : x(from[0], to[0]), y(from[1], to[1]), z(from[2], to[2]), left(x.left + y.left + z.left) {}

  POPTIMAL_INLINE bool advance() {
    --left;
    if (x.next <= y.next && x.next <= z.next) return x.cross(time);
    return y.next <= z.next ? y.cross(time) : z.cross(time);
  }
  template <class Map>
  POPTIMAL_INLINE int64_t brick(Map& map) const {
    return map.find(x.at, y.at, z.at);
  }
  POPTIMAL_INLINE int in_brick() const { return (x.at & 7) << 6 | (y.at & 7) << 3 | (z.at & 7); }
};

// What a ray meets before the share `until` of its length.
struct Trace {
  float free = 0.f, unknown = 0.f;  // shares of its length
  int64_t hit = -1;                 // the first occupied cell's place in `states`

  POPTIMAL_INLINE Trace(const Bricks& map, const double* from, const double* to, float until) {
    if (!can_traverse(from, to)) return;
    Dda<0> dda(from, to);
    for (int64_t brick = dda.brick(map); dda.time < until;) {
      const int state = brick < 0 ? kUnknown : map.states[brick + dda.in_brick()] & kState;
      if (state == kOccupied) {
        hit = brick + dda.in_brick();
        break;
      }
      const float entered = dda.time;
      if (!dda.left)
        dda.time = until;
      else if (dda.advance())
        brick = dda.brick(map);
      if (state == kFree) free += minimum(dda.time, until) - entered;
    }
    unknown = maximum(minimum(dda.time, until) - free, 0.f);
  }
};

// A map for "ray not blocked". It has no keys if there is none.
struct Occluders {
  Bricks map;
  double cells_per_unit;

  // The last two cells' length is left out, or a surface would hide itself.
  POPTIMAL_INLINE bool hide(const float* eye, const float* point) const {
    double from[3], to[3], square = 0;
    for (int i = 0; i < 3; ++i) {
      from[i] = eye[i] * cells_per_unit, to[i] = point[i] * cells_per_unit;
      square += (to[i] - from[i]) * (to[i] - from[i]);
    }
    return Trace(map, from, to, 1.f - 2.f / float(sqrt(square))).hit >= 0;
  }
};

}  // namespace poptimal::space
