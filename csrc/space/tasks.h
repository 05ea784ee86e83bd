// The tasks on a voxel map. Each does `count` items that share nothing but bytes to which they all
// write the same value, so their order changes nothing.
#pragma once

#include <variant>

#include "space/dda.h"
#include "space/outlook.h"

namespace poptimal::space {

struct Rays {
  int64_t count;
  const double* origins;  // [count / per_origin, 3]
  const double* ends;     // [count, 3]; a ray with a NaN is passed over
  int64_t per_origin;

  POPTIMAL_INLINE const double* origin(int64_t i) const { return origins + i / per_origin * 3; }
};

// Marks the bricks that the rays pass, in a dense grid that holds them all.
struct Touch : Rays {
  int8_t* grid;
  int low[3], size[3];

  POPTIMAL_INLINE void operator()(int64_t i) const {
    if (!can_traverse(origin(i), ends + 3 * i)) return;
    for (Dda<kBrickShift> dda(origin(i), ends + 3 * i);; dda.advance()) {
      const int64_t x = dda.x.at - low[0], y = dda.y.at - low[1], z = dda.z.at - low[2];
      int8_t& mark = grid[(x * size[1] + y) * size[2] + z];
      if (!mark) mark = 1;  // reading first spares the other cores' caches
      if (!dda.left) return;
    }
  }
};

// Marks as missed each cell of a ray but its last. Its bricks must exist.
struct Carve : Rays {
  Bricks map;

  POPTIMAL_INLINE void operator()(int64_t i) const { follow(i, map); }

  template <class Finder>
  POPTIMAL_INLINE void follow(int64_t i, Finder& finder) const {
    if (!can_traverse(origin(i), ends + 3 * i)) return;
    Dda<0> dda(origin(i), ends + 3 * i);
    for (int64_t brick = dda.brick(finder); dda.left && brick >= 0;) {
      int8_t& cell = map.states[brick + dda.in_brick()];
      if (!(cell & kMissed)) cell |= kMissed;
      if (dda.advance()) brick = dda.brick(finder);
    }
  }
};

// Marks as hit the last cell of each ray that ended on a surface. Its brick must exist.
struct Strike : Rays {
  Bricks map;
  const int8_t* is_hit;  // [count]

  POPTIMAL_INLINE void operator()(int64_t i) const {
    if (!is_hit[i] || !can_traverse(origin(i), ends + 3 * i)) return;
    const Dda<0> end(ends + 3 * i, ends + 3 * i);
    if (const int64_t brick = end.brick(map); brick >= 0)
      map.states[brick + end.in_brick()] |= kHit;
  }
};

// Turns a frame's marks into counts and states. A hit beats a miss. An item is a cell.
struct Settle {
  int64_t count;
  const int64_t* rows;  // of the bricks that the frame touched
  int8_t* states;
  int* tallies;  // [cells, 3]: hits, misses, and the last frame
  int frame;

  POPTIMAL_INLINE void operator()(int64_t i) const {
    const int64_t cell = rows[i / kBrickCells] * kBrickCells + i % kBrickCells;
    if (!(states[cell] & (kHit | kMissed))) return;
    int* tally = tallies + 3 * cell;
    ++tally[states[cell] & kHit ? 0 : 1];
    tally[2] = frame;
    // The log-odds of OctoMap's 0.7 for a hit and 0.4 for a miss.
    states[cell] = 0.84729786 * tally[0] >= 0.40546511 * tally[1] ? kOccupied : kFree;
  }
};

struct Cast : Rays {
  Bricks map;
  float* shares;  // [count, 2]: free and unknown
  int64_t* hits;  // [count]

  POPTIMAL_INLINE void operator()(int64_t i) const {
    const Trace trace(map, origin(i), ends + 3 * i, 1.f);
    shares[2 * i] = trace.free, shares[2 * i + 1] = trace.unknown;
    hits[i] = trace.hit;
  }
};

struct Task {
  std::variant<Touch, Carve, Strike, Settle, Cast, Prospect, Claim, Tell, FramingFall> what;
};

}  // namespace poptimal::space
