// What a back end does, and one parameter struct for each operation. Every pointer is to memory on
// the back end's device, allocated by the caller.
//
//   cull        which Gaussians each view sees, and how much work that is
//   render      project -> bin and sort -> blend
//   moments     project -> bin and sort -> blend -> moment sums
//   accumulate  moments -> chain rule -> added to a Hessian or a gradient
//   factorize   a history's Hessian -> its covariance factor
//   score       moments -> chain rule -> one change for each view
//   variance    the covariance factor, projected for each splat -> project -> bin and sort -> blend
#pragma once

#include <atomic>
#include <cstddef>

#include "math/hessian/criteria.h"
#include "math/hessian/factorize.h"
#include "math/hessian/variance.h"
#include "math/limits.h"
#include "math/raster/footprint.h"
#include "workspace.h"

namespace poptimal {

constexpr int kMaxBatchViews = 32;
constexpr int kMaxImageSize = 16384;
// Of Gaussians, of a batch's splats and, on a GPU, of its entries. It leaves an int room to count
// past.
constexpr int64_t kMaxCount = 2'000'000'000;
// The workspace of a batch that is past such a limit.
constexpr size_t kTooLarge = size_t(1) << 62;

// Lets a long operation on a CPU be stopped. Any of its threads may ask.
struct Watch {
  virtual bool should_stop() = 0;
};
struct Stopped {};

enum class Stage { kCull, kProject, kBin, kSort, kBlend, kMoments, kFactorize, kChainRule, kCount };

struct Context {
  int threads;   // on a CPU
  Watch* watch;  // on a CPU
  // On a CPU, if given: the nanoseconds that all threads have spent in each Stage.
  std::atomic<int64_t>* clock;
  int device;    // on a GPU
  void* stream;  // on a GPU
  bool ordered;  // on a GPU: add sums in a fixed order, as a CPU always does
};

// A splat is a Gaussian that a view sees. A view's splats are numbered in the Gaussians' order, and
// one VisibilityMask gives the numbers for 32 Gaussians.
struct alignas(8) VisibilityMask {
  uint32_t visible;
  int32_t splats_before;
};
constexpr int kMaskBits = 32;

POPTIMAL_INLINE int count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

struct ViewSet {
  GaussianArrays scene;
  RasterSettings settings;
  const Camera* cameras;  // [count]
  VisibilityMask* masks;  // [count, masks_per_view()]
  int count;

  POPTIMAL_INLINE int masks_per_view() const { return divide_up(scene.count, kMaskBits); }
  POPTIMAL_INLINE VisibilityMask* masks_of(int view) const {
    return masks + size_t(view) * masks_per_view();
  }
};

// An entry is a splat in the list of one tile.
struct Totals {
  int64_t splats, entries;
  int64_t faults;  // above 0 if the scene was inspected and breaks a limit

  // For a mask that holds its entries in splats_before, or -1 for a fault.
  POPTIMAL_INLINE static Totals of(VisibilityMask mask) {
    return {count_bits(mask.visible), mask.splats_before, mask.splats_before < 0};
  }
  POPTIMAL_INLINE void operator+=(const Totals& more) {
    splats += more.splats, entries += more.entries, faults += more.faults;
  }
};

struct Cull : ViewSet {
  Totals* totals;  // [count]
  bool inspect;    // whether to check the scene against its limits, along with the first view
};

// All that the size of a batch's workspace depends on.
struct Extent {
  int views, splats;
  int64_t entries;
  int width, height;  // of the largest image
};

// Culled views that are worked on together. Their splats have consecutive slots, view by view.
struct Batch : ViewSet {
  Extent extent;
  int first_slot[kMaxBatchViews + 1];
  int index[kMaxBatchViews];  // of each view in the images and the results
  int row[kMaxBatchViews];    // of each view in `cameras` and `masks`, which may hold others too

  POPTIMAL_INLINE const Camera& camera(int view) const { return cameras[row[view]]; }
  POPTIMAL_INLINE VisibilityMask* masks_of(int view) const { return ViewSet::masks_of(row[view]); }

  // -1 if the view does not see the Gaussian.
  POPTIMAL_INLINE int slot(int view, int gaussian) const {
    const VisibilityMask mask = masks_of(view)[gaussian / kMaskBits];
    const uint32_t bit = 1u << gaussian % kMaskBits;
    if (!(mask.visible & bit)) return -1;
    return first_slot[view] + mask.splats_before + count_bits(mask.visible & (bit - 1));
  }
};

// What the projection leaves in a slot.
struct alignas(16) Splat {
  Conic<float> conic;
  Box<uint16_t> box;
  float color[3], depth;
};

constexpr int kSplatFloats = sizeof(Splat) / sizeof(float);

// A back end cuts an image into tiles, each with its own list, and a tile into cells.
template <int CellWidth, int CellHeight, int Columns, int Rows>
struct TileShape {
  static constexpr int kCellWidth = CellWidth, kCellHeight = CellHeight;
  static constexpr int kColumns = Columns, kRows = Rows, kCells = Columns * Rows;
  static constexpr int kWidth = CellWidth * Columns, kHeight = CellHeight * Rows;

  // Every view of a batch has the grid of its largest image.
  POPTIMAL_INLINE static int across(const Extent& e) { return divide_up(e.width, kWidth); }
  POPTIMAL_INLINE static int per_view(const Extent& e) {
    return across(e) * divide_up(e.height, kHeight);
  }
  POPTIMAL_INLINE static Box<int> tiles_under(const Box<uint16_t>& pixels) {
    return {pixels.left / kWidth, pixels.top / kHeight, pixels.right / kWidth,
            pixels.bottom / kHeight};
  }
  template <class F>
  POPTIMAL_INLINE static F count_under(const Box<F>& pixels) {
    const float x = 1.f / kWidth, y = 1.f / kHeight;
    return (round_down(pixels.right * x) - round_down(pixels.left * x) + 1.f) *
           (round_down(pixels.bottom * y) - round_down(pixels.top * y) + 1.f);
  }
};

// [cameras, height, width] or [cameras, height, width, 3], with any strides. One that is not given
// has no data.
template <class T>
struct Image {
  T* data;
  int64_t strides[4];

  POPTIMAL_INLINE T& at(int index, int y, int x, int channel = 0) const {
    return data[index * strides[0] + y * strides[1] + x * strides[2] + channel * strides[3]];
  }
};

struct Render : Batch {
  Image<float> color, depth, alpha;

  Image<float> median;  // the depth at which transmittance falls under a half, or -1
  Image<int>
      counter;  // for inria_lists: the last blended splat's place in its 16 x 16 tile, from 1
  int* radii;   // [cameras, Gaussians]; written only for splats
  Image<float> pairs;  // how many splats a pixel blends

  bool has_aux_outputs() const { return median.data || counter.data || pairs.data; }
};

// A block of pixels whose loss is summed in one place.
constexpr int kLossWidth = 8, kLossHeight = 4;

struct SummedBatch : Batch {
  float* sums;  // [splats, stride]; the first sum is 0 for a splat that no pixel blends
  Sums layout;
  int stride;
  // How far each view's rows lie from its slots. Cached views need not be next to one another.
  int shift[kMaxBatchViews];

  // To be indexed by slot.
  POPTIMAL_INLINE const float* sums_of(int view) const {
    return sums + int64_t(shift[view]) * stride;
  }
};

struct Moments : SummedBatch {
  Image<float> weights;              // of the pixels; 1 if not given
  Image<float> color, depth, alpha;  // the upstream, 0 if not given; for a fit the target
  Image<float> losses;               // for a fit; it must start as zeros
};

struct Accumulate : SummedBatch {
  Columns columns;
  Structure structure;
  // [rows, stored_width], for the Gaussians from `first` on: double for blocks, else float.
  void* values;
  int first, rows;
  // [cameras, Gaussians, center_stride], if given. The first two columns get what to_parameters
  // gives for the centers of blended splats, times center_scale.
  float* centers;
  int center_stride;
  float center_scale[2];

  POPTIMAL_INLINE float* centers_of(int view) const {
    return centers + size_t(index[view]) * scene.count * center_stride;
  }
};

struct CovarianceFactor {
  Columns columns;
  Structure structure;
  const float* factor;  // [Gaussians, factor_stride]
  int factor_stride;    // factor_width, or 0 if one row serves all
};

struct Score : SummedBatch, CovarianceFactor {
  Change change;
  const float* weights;  // [Gaussians], if given
  double* changes;       // [cameras]
};

struct Variance : Batch, CovarianceFactor {
  ProjectedFactor<float>* projected;  // [splats], as scratch
  Image<float> variance;
};

struct Factorize {
  Columns columns;
  Structure structure;
  Change change;
  double regularization;
  const void* values;   // as in Accumulate
  const float* scales;  // [Gaussians, columns.size], for kScaledFall only
  const float* quats;
  const int64_t* rows;  // [count], if given: the only Gaussians to factor
  int count;
  float* factor;  // [Gaussians, factor_stride]
  int factor_stride;
  double* traces;  // [Gaussians], if given: tr(Sigma)
  int idle;        // see factorize_small

  POPTIMAL_INLINE size_t row(int i) const { return rows ? rows[i] : i; }
  POPTIMAL_INLINE const float* scales_of(size_t row) const {
    return scales ? scales + row * columns.size : nullptr;
  }
};

// A score is added up in a fixed order: on a CPU from this many partial sums for each view, and on
// a GPU from one for each splat.
constexpr int kScoreParts = 1024;

struct Pose;
struct PoseGradient;
namespace aria {
struct Task;
}
namespace space {
struct Task;
}

struct Backend {
  const char* name;
  bool on_gpu;
  // The workspace for moments, or with stride 0 for render and variance. A back end that can work
  // in less than it would like asks for no more than `available`, down to the least it needs.
  size_t (*workspace_bytes)(const Context&, const Extent&, int stride, size_t available);
  // The memory in which render can leave its sorted tile lists, for moments to use again.
  size_t (*lists_bytes)(const Context&, const Extent&);
  void (*cull)(const Context&, const Cull&);
  // `lists` is null, or is filled by render and read by moments, under the same Context.
  void (*render)(const Context&, const Render&, Workspace&, Workspace* lists);
  void (*moments)(const Context&, const Moments&, Workspace&, Workspace* lists);
  void (*accumulate)(const Context&, const Accumulate&);
  void (*factorize)(const Context&, const Factorize&);
  void (*pair_eigenvalues)(const Context&, const PairEigenvalues&);
  void (*score)(const Context&, const Score&, Workspace&);
  void (*variance)(const Context&, const Variance&, Workspace&);
  void (*pose)(const Context&, const Pose&, Workspace&);
  void (*pose_gradient)(const Context&, const PoseGradient&, Workspace&);
  void (*run_aria)(const Context&, const aria::Task&);
  void (*run_space)(const Context&, const space::Task&);
};

}  // namespace poptimal
