// The tasks of the criterion "explore", on small depth images. An item writes only its own outputs.
#pragma once

#include "space/dda.h"

namespace poptimal::space {

// A row of DepthViews.table() in space/depth.py.
struct DepthCamera {
  float rotation[3][3], center[3];
  float fx, fy, cx, cy;  // as shares of the width and the height
};

// Where a point falls in a depth image.
struct Projection {
  int64_t pixel;  // among those of all the views, or -1 if the point is out of frame
  float z;
  float offset[3];  // from the camera, in the world
};

struct DepthViews {
  const DepthCamera* cameras;
  const float* depth;    // [views, height, width]: camera z, or infinity
  const float* weights;  // likewise, or null for ones
  int views, width, height;

  POPTIMAL_INLINE int pixels() const { return width * height; }
  POPTIMAL_INLINE float weight(int64_t pixel) const { return weights ? weights[pixel] : 1.f; }

  // The unit direction through a pixel's center. Returns the length for each unit of camera z.
  POPTIMAL_INLINE float direction(int64_t view, int pixel, float* out) const {
    const DepthCamera& c = cameras[view];
    const float x = ((pixel % width + 0.5f) / width - c.cx) / c.fx;
    const float y = ((pixel / width + 0.5f) / height - c.cy) / c.fy;
    const float slant = square_root(x * x + y * y + 1.f), inverse = 1.f / slant;
    for (int i = 0; i < 3; ++i)
      out[i] = (x * c.rotation[0][i] + y * c.rotation[1][i] + c.rotation[2][i]) * inverse;
    return slant;
  }

  POPTIMAL_INLINE Projection project(int64_t view, const float* point) const {
    const DepthCamera& c = cameras[view];
    Projection p;
    for (int i = 0; i < 3; ++i) p.offset[i] = point[i] - c.center[i];
    p.z = dot3(c.rotation[2], p.offset);
    const float inverse = 1.f / p.z;
    const float x = (dot3(c.rotation[0], p.offset) * inverse * c.fx + c.cx) * width;
    const float y = (dot3(c.rotation[1], p.offset) * inverse * c.fy + c.cy) * height;
    const bool inside = (p.z > 0.f) & (x >= 0.f) & (x < width) & (y >= 0.f) & (y < height);
    p.pixel = inside ? view * pixels() + int(y) * width + int(x) : -1;
    return p;
  }
};

// A box in any frame.
struct OrientedBox {
  float axes[3][3], low[3], high[3];

  // The lengths along a ray between which it is inside.
  POPTIMAL_INLINE void clip(const float* eye, const float* direction, float& enters,
                            float& leaves) const {
    enters = -INFINITY, leaves = INFINITY;
    for (int i = 0; i < 3; ++i) {
      const float at = dot3(axes[i], eye), speed = dot3(axes[i], direction);
      const float inverse = 1.f / (fabsf(speed) < 1e-12f ? 1e-12f : speed);
      const float a = (low[i] - at) * inverse, b = (high[i] - at) * inverse;
      enters = maximum(enters, minimum(a, b)), leaves = minimum(leaves, maximum(a, b));
    }
  }
};

// What is assumed of unknown space: Unknown in space/new_surface.py.
struct Unknown {
  float voxel_size, reach;
  float path, path_outside, path_occupied;  // mean lengths after which a ray stops
  OrientedBox extent, interest;
};

// For each ray of some views: Finds in space/new_surface.py.
struct Finds {
  float* areas;      // of new surface, that it expects to find
  float* distances;  // at which it expects them
  float* clear;      // its length before the first unknown cell
};

// Follows rays through a map, up to their depths. An item is a ray.
struct Prospect {
  int64_t count;
  DepthViews views;
  Bricks map;
  Unknown unknown;
  Finds finds;

  POPTIMAL_INLINE void operator()(int64_t i) const { follow(i, map); }

  template <class Finder>
  POPTIMAL_INLINE void follow(int64_t i, Finder& finder) const {
    const int64_t view = i / views.pixels();
    const DepthCamera& camera = views.cameras[view];
    float direction[3], enters[2], leaves[2];
    const float slant = views.direction(view, i % views.pixels(), direction);
    // It stops short of the model, or a small error in its depth would take it through a wall.
    const float to_model = views.depth[i] * slant;
    const float length = minimum(short_of(to_model), unknown.reach);
    unknown.extent.clip(camera.center, direction, enters[0], leaves[0]);
    unknown.interest.clip(camera.center, direction, enters[1], leaves[1]);
    double from[3], to[3];
    for (int k = 0; k < 3; ++k) {
      from[k] = camera.center[k] / double(unknown.voxel_size);
      to[k] = from[k] + direction[k] * (length / unknown.voxel_size);
    }

    // Sums of the chance of stopping times the squared distance, and times the cubed one.
    float found = 0.f, moment = 0.f, going = 1.f, clear = length;
    if (can_traverse(from, to)) {
      const float rates[2] = {1.f / unknown.path_outside, 1.f / unknown.path};
      bool is_in_unknown = false;  // the last cell that was not occupied
      float through = 0.f;         // the length in occupied cells since then
      Dda<0> dda(from, to);
      for (int64_t brick = dda.brick(finder); going > kFaint;) {
        const int state = brick < 0 ? kUnknown : map.states[brick + dda.in_brick()] & kState;
        const float start = dda.time * length;
        const bool is_last = !dda.left;
        if (!is_last && dda.advance()) brick = dda.brick(finder);
        const float end = is_last ? length : dda.time * length, middle = 0.5f * (start + end);
        if (state == kOccupied) {
          through += end - start;
        } else {
          // Only now is it known that those cells were not the surface that the ray ends on.
          if (through > 0.f) going -= going * chance(through / unknown.path_occupied);
          through = 0.f, is_in_unknown = state == kUnknown;
        }
        if (state == kUnknown) {
          const bool is_inside = middle < leaves[0];
          const float stops = going * chance((end - start) * (is_inside ? rates[1] : rates[0]));
          if ((middle > enters[1]) & (middle < leaves[1]))
            found += stops * middle * middle, moment += stops * middle * middle * middle;
          going -= stops, clear = clear < start ? clear : start;
        }
        if (is_last) break;
      }
      // It ends on a side of the model that nobody has faced, such as the back of a thin wall.
      const float before = short_of(length);
      if (going > kFaint && is_in_unknown && to_model <= unknown.reach && to_model > enters[1] &&
          before < leaves[1])
        found += going * to_model * to_model, moment += going * to_model * to_model * before;
    }
    // Surface that lies any way is twice as large as it looks.
    const float solid_angle =
        1.f / (camera.fx * camera.fy * views.pixels() * slant * slant * slant);
    finds.areas[i] = 2.f * found * solid_angle * minimum(views.weight(i), 1.f);
    finds.distances[i] = found > 0.f ? moment / found : 0.f;
    finds.clear[i] = clear;
  }

 private:
  static constexpr float kFaint = 0.005f;  // a ray that is less likely to go on is dropped

  POPTIMAL_INLINE float short_of(float length) const {
    return maximum(length - 0.5f * unknown.voxel_size, 0.5f * length);
  }

  // 1 - exp(-x), to 1% up to x = 1.
  static POPTIMAL_INLINE float chance(float x) {
    return 1.f - 1.f / (1.f + x * (1.f + x * (0.5f + 0.2f * x)));
  }
};

// Takes from each ray's area the chance that the viewers [first, end) would find it too. A viewer's
// way there may be blocked in unknown space, but hardly if it stands where the ray starts.
// An item is a ray.
struct Claim {
  int64_t count;
  DepthViews views, viewers;
  Finds finds;
  const float* clear;  // of the viewers' rays
  int first, end;
  float reach, path;

  POPTIMAL_INLINE void operator()(int64_t i) const {
    float area = finds.areas[i];
    if (area == 0.f) return;
    const int64_t view = i / views.pixels();
    const float* eye = views.cameras[view].center;
    float point[3];
    views.direction(view, i % views.pixels(), point);
    for (int k = 0; k < 3; ++k) point[k] = eye[k] + finds.distances[i] * point[k];
    for (int viewer = first; viewer < end && area > 0.f; ++viewer) {
      const Projection p = viewers.project(viewer, point);
      if (p.pixel < 0 || p.z > viewers.depth[p.pixel]) continue;
      const float distance = square_root(dot3(p.offset, p.offset));
      if (distance > reach) continue;
      float apart[3];
      for (int k = 0; k < 3; ++k) apart[k] = viewers.cameras[viewer].center[k] - eye[k];
      const float unsure = clamp(distance - clear[p.pixel], 0.f, square_root(dot3(apart, apart)));
      area -= area * exponential(-unsure / path) * minimum(viewers.weight(p.pixel), 1.f);
    }
    finds.areas[i] = area;
  }
};

// A row of Framing.samples in space/framing.py.
struct SurfaceSample {
  float point[3], direction[3];
  float sharpness;  // pixels for each unit of length; 0 for a sample that does not count
};

struct Framing {
  DepthViews views;
  const float* focals;  // [views], in pixels of the full images
  const SurfaceSample* samples;
  float* told;  // [size]
  int size;
  float slack;  // a point this share behind its pixel's depth is hidden

  // Up to 1: less from another side, or with larger pixels.
  POPTIMAL_INLINE float tell(int64_t view, const SurfaceSample& s) const {
    const Projection p = views.project(view, s.point);
    if (p.pixel < 0 || p.z > (1.f + slack) * views.depth[p.pixel] || s.sharpness == 0.f) return 0.f;
    const float cosine = dot3(p.offset, s.direction) / square_root(dot3(p.offset, p.offset));
    const float detail = focals[view] / (p.z * s.sharpness);
    return (0.3f + 0.7f * fast_exp2(2.f * kLog2E * (cosine - 1.f))) *
           (detail < 1.f ? square_root(detail) : 1.f) * views.weight(p.pixel);
  }
};

// Adds what the views [first, end) tell. An item is a sample.
struct Tell : Framing {
  int64_t count;
  int first, end;

  POPTIMAL_INLINE void operator()(int64_t i) const {
    float sum = told[i];
    for (int view = first; view < end; ++view) sum += tell(view, samples[i]);
    told[i] = sum;
  }
};

// The fall in the sum of 1 / told. An item is a part of the samples for one of the views at `rows`.
struct FramingFall : Framing {
  int64_t count;
  const int64_t* rows;
  int64_t row_count;
  float* falls;  // [parts, row_count]

  POPTIMAL_INLINE void operator()(int64_t i) const {
    const int each = divide_up<int64_t>(size, count / row_count), first = i / row_count * each;
    const int64_t view = rows[i % row_count];
    float sum = 0.f;
    for (int k = first; k < first + each && k < size; ++k)
      if (const float more = tell(view, samples[k]); more > 0.f)
        sum += more / ((told[k] + more) * told[k]);
    falls[i] = sum;
  }
};

}  // namespace poptimal::space
