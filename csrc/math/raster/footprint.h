// Which pixels a splat can reach: a box for binning, and exact spans for the cells of a tile.
#pragma once

#include "math/raster/blend.h"
#include "math/raster/projection.h"

namespace poptimal {

constexpr float kInriaTile = 16.f;

// Pixels, with both ends included.
template <class F>
struct Box {
  F left, top, right, bottom;
};

// The |z|^2 at which alpha falls under its threshold. The margin covers rounding, so that only the
// pixel loops decide what is blended.
template <class F>
POPTIMAL_INLINE F squared_reach(const Conic<F>& conic) {
  return (conic.log2_opacity - kLog2MinAlpha) * (2.f / kLog2E) + 2e-3f;
}

// Inria's rasteriser blends a splat only in the tiles under a square of this radius.
template <class F>
POPTIMAL_INLINE F inria_radius(const Projection<F>& p) {
  const F middle = 0.5f * (p.variance[0] + p.variance[1]);
  const F half_gap = 0.5f * (p.variance[0] - p.variance[1]);
  const F covariance = p.conic.xy / p.conic.xx * p.variance[1];
  const F spread = maximum(half_gap * half_gap + covariance * covariance, F(0.1f));
  return round_up(3.f * square_root(middle + square_root(spread)));
}

template <class F>
POPTIMAL_INLINE F radius_as_int(const Projection<F>& p) {
  return minimum(inria_radius(p), F(2e9f));
}

// Fills `box`, and returns whether it holds a pixel. The box of a splat that does not is undefined.
template <class F>
POPTIMAL_INLINE MaskOf<F> bound(const Projection<F>& p, const Camera& camera,
                                const RasterSettings& settings, Box<F>& box) {
  const F reach = squared_reach(p.conic);
  const F center[2] = {p.conic.x - 0.5f, p.conic.y - 0.5f};
  const float size[2] = {camera.width, camera.height};
  F low[2], high[2];
  POPTIMAL_UNROLL
  for (int i = 0; i < 2; ++i) {
    const F extent = square_root(maximum(reach, F(0.f)) * p.variance[i]);
    low[i] = center[i] - extent;
    high[i] = center[i] + extent;
    if (settings.inria) {
      const F radius = inria_radius(p);
      const F first = round_down((center[i] - radius) / kInriaTile);
      const F end = round_down((center[i] + radius + (kInriaTile - 1.f)) / kInriaTile);
      const F left = first * kInriaTile, right = end * kInriaTile - 1.f;
      low[i] = settings.inria_lists ? left : maximum(low[i], left);
      high[i] = settings.inria_lists ? right : minimum(high[i], right);
    }
    low[i] = round_up(clamp(low[i], F(0.f), F(size[i])));
    high[i] = round_down(clamp(high[i], F(-1.f), F(size[i] - 1.f)));
  }
  box = {low[0], low[1], high[0], high[1]};
  // Clamping hides a NaN, so it is ruled out here.
  const F magnitude = p.variance[0] + p.variance[1] + center[0] * center[0] + center[1] * center[1];
  const F visible = settings.inria_lists ? F(1.f) : reach;
  return (p.depth > settings.near) & (visible > 0.f) & (magnitude < 1e37f) & (low[0] <= high[0]) &
         (low[1] <= high[1]);
}

// Calls visit(row, first, end) for each row of cells in the tile whose corner pixel is (x, y). The
// splat reaches that row's cells from first up to, not including, end: 0 <= first <= end <=
// columns.
template <class Tile, class F, class Visit>
POPTIMAL_INLINE void for_each_span(const Conic<F>& conic, const Box<F>& box, float x, float y,
                                   Visit visit) {
  const F reach = squared_reach(conic), width = 1.f / conic.xx;
  // The dy of the ellipse's leftmost point. Its rightmost is at the opposite.
  const F peak = conic.xy / conic.yy * square_root(maximum(reach, F(0.f))) /
                 square_root(conic.xy * conic.xy + conic.yy * conic.yy);
  const F center = conic.x - 0.5f;
  POPTIMAL_UNROLL
  for (int row = 0; row < Tile::kRows; ++row) {
    const F top = maximum(F(y + row * Tile::kCellHeight), box.top);
    const F bottom = minimum(F(y + (row + 1) * Tile::kCellHeight - 1), box.bottom);
    F edge[2];
    MaskOf<F> reached = top <= bottom;
    POPTIMAL_UNROLL
    for (int side = 0; side < 2; ++side) {
      const F dy = clamp(side ? -peak : peak, top + 0.5f - conic.y, bottom + 0.5f - conic.y);
      const F z2 = conic.yy * dy, room = reach - z2 * z2;
      const F z1 = square_root(maximum(room, F(0.f)));
      edge[side] = center + ((side ? z1 : -z1) - conic.xy * dy) * width;
      reached = reached & (room >= 0.f);
    }
    const F left = round_up(maximum(edge[0], box.left)) - x;
    const F right = round_down(minimum(edge[1], box.right)) - x;
    const F columns = float(Tile::kColumns);
    const F first = round_down(clamp(left * (1.f / Tile::kCellWidth), F(0.f), columns));
    const F end = round_down(clamp(right * (1.f / Tile::kCellWidth) + 1.f, first, columns));
    visit(row, first, select(reached & (left <= right), end, first));
  }
}

}  // namespace poptimal
