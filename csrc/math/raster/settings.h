// The rules that differ between rasterizers. All are run-time values.
#pragma once

namespace poptimal {

struct RasterSettings {
  float background[3];
  float near;
  float blur;  // pixels^2 added to the diagonal of every screen covariance
  float max_alpha;
  float flat_alpha;  // an alpha above this has no derivative
  float min_transmittance;
  float min_compensation;  // floor of the antialiasing factor on opacity
  float depth_scale;       // the root of the weight of the depth rows
  bool antialiased;
  bool inria;        // Inria's square reach, and its clamp in the projection's Jacobian
  bool inria_lists;  // list all that Inria's rasteriser does, even what no pixel blends
};

}  // namespace poptimal
