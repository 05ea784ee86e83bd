// What a back end does, and one parameter struct for each operation. Every pointer is to memory on
// the back end's device, allocated by the caller.
//
//   survey      which Gaussians each view sees, and how much work that is
//   render      project -> bin and sort -> blend
//   moments     project -> bin and sort -> blend -> moment sums
//   accumulate  moments -> lift -> added to a Hessian
//   score       moments -> lift -> one change for each view
#pragma once

#include <cstddef>

#include "math/criteria.h"
#include "math/footprint.h"
#include "workspace.h"

namespace poptimal {

constexpr int kMaxBatchViews = 32;
constexpr int kMaxImageSize = 16384;
// Of Gaussians, of a batch's splats and, on a GPU, of its entries. It leaves an int room to count
// past.
constexpr int64_t kMaxCount = 2'000'000'000;
// The workspace of a batch that is past such a limit.
constexpr size_t kTooLarge = size_t(1) << 62;

struct Context {
  int threads;   // on a CPU
  int device;    // on a GPU
  void* stream;  // on a GPU
};

// A splat is a Gaussian that a view sees. A view's splats are numbered in the Gaussians' order, and
// one Word gives the numbers for 32 Gaussians.
struct alignas(8) Word {
  uint32_t visible;
  int32_t splats_before;
};
constexpr int kWordBits = 32;

POPTIMAL_INLINE int count_bits(uint32_t bits) {
#ifdef __CUDA_ARCH__
  return __popc(bits);
#else
  return __builtin_popcount(bits);
#endif
}

struct Views {
  Scene scene;
  Settings settings;
  const Camera* cameras;  // [count]
  Word* words;            // [count, words_per_view()]
  int count;

  POPTIMAL_INLINE int words_per_view() const { return divide_up(scene.count, kWordBits); }
  POPTIMAL_INLINE Word* words_of(int view) const { return words + size_t(view) * words_per_view(); }
};

// An entry is a splat in the list of one tile.
struct Totals {
  int64_t splats, entries;
};

struct Survey : Views {
  Totals* totals;  // [count]
};

// All that the size of a batch's workspace depends on.
struct Extent {
  int views, splats;
  int64_t entries;
  int width, height;  // of the largest image
};

// Surveyed views that are worked on together. Their splats have consecutive slots, view by view.
struct Batch : Views {
  Extent extent;
  int first_slot[kMaxBatchViews + 1];

  // -1 if the view does not see the Gaussian.
  POPTIMAL_INLINE int slot(int view, int gaussian) const {
    const Word word = words_of(view)[gaussian / kWordBits];
    const uint32_t bit = 1u << gaussian % kWordBits;
    if (!(word.visible & bit)) return -1;
    return first_slot[view] + word.splats_before + count_bits(word.visible & (bit - 1));
  }
};

// What the projection leaves in a slot.
struct alignas(16) Splat {
  Shape<float> shape;
  Box<uint16_t> box;
  float colour[3], depth;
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

struct Render : Batch {
  float* colour;  // [views, height, width, 3]
  float* depth;   // [views, height, width]
  float* alpha;   // [views, height, width]
};

struct Moments : Batch {
  float* sums;  // [splats, stride]; the first sum is 0 for a splat that no pixel blends
  int stride;   // kStride of ShortLayout or of FullLayout
};

struct Accumulate : Moments {
  Selection selection;
  Structure structure;
  // [rows, hessian_width], for the Gaussians from `first` on: float for a diagonal, else double.
  void* hessian;
  int first, rows;
};

struct Score : Moments {
  Selection selection;
  Structure structure;
  Change change;
  const float* prior;  // [Gaussians, prior_stride]
  int prior_stride;    // prior_width, or 0 if one row serves all
  double* changes;     // [views]
};

// A score adds up this many partial sums for each view, in a fixed order.
constexpr int kScoreParts = 1024;

struct Backend {
  const char* name;
  bool on_gpu;
  // The workspace for render (stride 0) or moments. A back end that can work in less than it would
  // like asks for no more than `available`, down to the least it needs.
  size_t (*workspace_bytes)(const Context&, const Extent&, int stride, size_t available);
  void (*survey)(const Context&, const Survey&);
  void (*render)(const Context&, const Render&, Workspace&);
  void (*moments)(const Context&, const Moments&, Workspace&);
  void (*accumulate)(const Context&, const Accumulate&);
  void (*score)(const Context&, const Score&, Workspace&);
};

}  // namespace poptimal
