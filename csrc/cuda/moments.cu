// The pixel kernel: the backward pass, fused with the moment sums. A block is one warp, which owns
// a cell of 8 x 4 pixels. There are no block barriers, and nothing is stored for a pixel.
//
// A first pass finds each pixel's transmittance. The second goes back to front, 16 splats at a
// time:
//   1. a lane owns a pixel, and writes its Pair with each splat to shared memory;
//   2. a lane owns a splat and half of the cell, and sums those 16 Pairs without a branch;
//   3. the halves meet in shared memory, and neighbouring lanes add a splat's sums to its slot.
//
// Where shared memory is scarce, it holds only the Pairs of each half's first row of pixels. The
// lanes of the second rows keep theirs in registers, and write them when the first have been
// summed.
//
// Atomics: one for each four sums of a (cell, splat) from sm_90 on, one for each sum before, and
// none for a pixel.
//
// For ordered sums, each of a tile's cells gets its own launch and adds to a row for the entry. No
// two warps then meet, and a last kernel adds up each splat's rows in order.
#include "cuda/cell.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kHalves = kWarp / kGroup, kHalfRows = Tile::kCellHeight / kHalves;
constexpr int kMergeThreads = 256;

// Whether a half's two rows take turns in shared memory. The other layouts either have small Pairs,
// or too many sums to spare the registers.
template <class L>
constexpr bool kTakesTurns =
    !kAmpleSharedMemory && L::kChannels == 3 && L::kSums <= FullLayout::kSums;

// 20 warps on an SM leave each thread 96 registers, and 16 leave it 128.
template <class L>
constexpr int kWarpsPerSm = kAmpleSharedMemory ? (L::kSums <= FullLayout::kSums ? 20 : 16)
                            : L::kSums <= FullLayout::kSums ? 16
                                                            : 8;

struct alignas(16) SharedUpstream : Upstream<float> {};
template <bool Needed>
struct UpstreamMemory {
  SharedUpstream upstream[kWarp];
};
template <>
struct UpstreamMemory<false> {};

template <class L>
struct CellMemory : UpstreamMemory<L::kUpstream> {
  using Terms = Pair<float, L::kChannels>;
  struct alignas(sizeof(Terms) & -sizeof(Terms)) SharedPair : Terms {};
  // Rows of an odd number of quads keep accesses free of bank conflicts.
  struct Row {
    Staged splat;
    SharedPair pairs[kTakesTurns<L> ? kWarp / kHalfRows : kWarp];
  };
  static_assert(sizeof(Row) / 16 % 2 == 1);
  static constexpr int kQuads = divide_up(L::kSums, 4), kRowQuads = kQuads | 1;

  // Where a pixel's Pair is in a Row.
  POPTIMAL_INLINE static int place(int half, int row_in_half, int x) {
    return (kTakesTurns<L> ? half : half * kHalfRows + row_in_half) * Tile::kCellWidth + x;
  }

  union {
    Staged first_pass[kWarp];
    Row group[kGroup];
    Floats<4> quads[kWarp][kRowQuads];
    Floats<kAtomicWidth> pieces[kWarp][4 * kRowQuads / kAtomicWidth];
  };
  Backlog backlog;
};

struct MomentCells : Moments {
  TileLists lists;
  int only_cell;   // of each tile, for ordered sums; otherwise -1
  float* targets;  // the rows that are added to: the splats', or the entries' for ordered sums
};

// Calls next_row() between the two rows.
template <class L, class NextRow>
__device__ __forceinline__ void sum_half(const CellMemory<L>& memory, float* sums,
                                         NextRow next_row) {
  const auto& own = memory.group[threadIdx.x % kGroup];
  const int half = threadIdx.x / kGroup;
  const Patch<float> patch = own.splat.patch.unscaled();
  POPTIMAL_UNROLL
  for (int i = 0; i < kHalfRows; ++i) {
    const int row = half * kHalfRows + i;
    const Whitened<float> z = patch.row(row);
    RowSums<L, float> row_sums;
    POPTIMAL_UNROLL
    for (int x = 0; x < Tile::kCellWidth; ++x) {
      const auto pair = own.pairs[memory.place(half, i, x)];
      SharedUpstream upstream{};
      if constexpr (L::kUpstream) upstream = memory.upstream[row * Tile::kCellWidth + x];
      Weight<float> weights[L::kWeights];
      L::weigh(pair, upstream, weights);
      row_sums.add(weights, x ? fused(patch.xx, float(x), z.z1) : z.z1, x == 0);
    }
    if (i == 0) next_row();
    row_sums.fold(z.z2, i == 0, sums);
  }
}

// Steps 1 and 2, for the splats in memory.group.
template <class L>
__device__ __forceinline__ void sum_group(CellMemory<L>& memory, const Cell& cell,
                                          const RasterSettings& settings,
                                          BackwardPixel<L, float>& state, Pixel<float, int>& pixel,
                                          float* sums) {
  static_assert(kHalfRows == 2);
  const unsigned row = threadIdx.x / Tile::kCellWidth;
  const int place = memory.place(row / kHalfRows, row % kHalfRows, threadIdx.x % Tile::kCellWidth);
  const bool waits = kTakesTurns<L> && row % kHalfRows;
  typename CellMemory<L>::SharedPair pairs[kGroup];
  POPTIMAL_UNROLL
  for (int i = 0; i < kGroup; ++i) {
    const Staged splat = memory.group[i].splat;
    pairs[i] = {state.unblend(cell.power(splat), splat.position, splat.color, splat.depth, settings,
                              pixel)};
    if (!waits) memory.group[i].pairs[place] = pairs[i];
  }
  __syncwarp();
  sum_half(memory, sums, [&] {
    if (!kTakesTurns<L>) return;
    __syncwarp();
    POPTIMAL_UNROLL
    for (int i = 0; i < kGroup; ++i)
      if (waits) memory.group[i].pairs[place] = pairs[i];
    __syncwarp();
  });
}

// Neighbouring lanes fill a 32-byte sector of one splat's row, and then the next sector.
template <class L>
__device__ __forceinline__ void flush(CellMemory<L>& memory, const float* sums, float* targets) {
  constexpr int kPieces = divide_up(L::kSums, kAtomicWidth), kSector = 8 / kAtomicWidth;
  const uint32_t halves = __ballot_sync(kAllLanes, sums[0] > 0.f);
  const uint32_t blended = halves | halves >> kGroup;
  const int own_slot = memory.group[threadIdx.x % kGroup].splat.slot;  // the sums will cover it
  __syncwarp();
  POPTIMAL_UNROLL
  for (int q = 0; q < CellMemory<L>::kQuads; ++q) {
    Floats<4> quad;
    POPTIMAL_UNROLL
    for (int i = 0; i < 4; ++i) quad.v[i] = 4 * q + i < L::kSums ? sums[4 * q + i] : 0.f;
    memory.quads[threadIdx.x][q] = quad;
  }
  __syncwarp();
  POPTIMAL_UNROLL
  for (int first = 0; first < kGroup * kSector; first += kWarp) {
    // The even splats come first, so that no banks conflict.
    const unsigned turn = (first + threadIdx.x) / kSector, place = threadIdx.x % kSector;
    const unsigned splat = 2 * turn % kGroup + 2 * turn / kGroup;
    const int slot = __shfl_sync(kAllLanes, own_slot, splat);
    if (!(blended >> splat & 1)) continue;
    float* target = targets + size_t(slot) * L::kStride + place * kAtomicWidth;
    POPTIMAL_UNROLL
    for (int piece = 0; piece < kPieces; piece += kSector) {
      if (piece + kSector > kPieces && piece + place >= kPieces) break;
      Floats<kAtomicWidth> total = memory.pieces[splat][piece + place];
      const Floats<kAtomicWidth> lower = memory.pieces[splat + kGroup][piece + place];
      POPTIMAL_UNROLL
      for (int i = 0; i < kAtomicWidth; ++i) total.v[i] += lower.v[i];
      add_atomically(target + piece * kAtomicWidth, total.v);
    }
  }
}

template <class L>
__device__ __forceinline__ Pixel<float, int> first_pass(const MomentCells& p, const Cell& cell,
                                                        CellMemory<L>& memory,
                                                        BackwardPixel<L, float>& state) {
  Accumulator<float> accumulator;
  Pixel<float, int> pixel;
  if constexpr (L::kComposites) {
    pixel = forward(cell, p.lists.splats, p.settings, memory.first_pass,
                    [&](float weight, const Staged& splat, const Pixel<float, int>&) {
                      accumulator.add(weight, splat.color, splat.depth);
                    });
    accumulator.finish(pixel.transmittance, p.settings);
  } else {
    pixel = forward(cell, p.lists.splats, p.settings, memory.first_pass, nullptr);
  }
  const float root_weight = square_root(cell.read(p.weights, 0, 1.f));
  if constexpr (L::kUpstream) {
    POPTIMAL_UNROLL
    for (int c = 0; c < 3; ++c) state.upstream.color[c] = cell.read(p.color, c, 0.f);
    state.upstream.depth = cell.read(p.depth, 0, 0.f);
    state.cover = cell.read(p.alpha, 0, 0.f);
    if constexpr (L::kComposites) {
      static_assert(Tile::kCellWidth == kLossWidth && Tile::kCellHeight == kLossHeight);
      const float loss = warp_sum(state.compare(accumulator, root_weight, p.settings));
      if (threadIdx.x == 0 && cell.inside)
        p.losses.at(cell.index, cell.top / kLossHeight, cell.left / kLossWidth) = loss;
    }
    memory.upstream[threadIdx.x] = {state.upstream};
  }
  state.start(root_weight, p.settings, pixel);
  return pixel;
}

template <class L>
__global__ void __launch_bounds__(kWarp, kWarpsPerSm<L>) moments_kernel(MomentCells p) {
  CellMemory<L>& memory = shared_object<CellMemory<L>>();
  const bool ordered = p.only_cell >= 0;
  const Cell cell(p, p.lists, ordered ? blockIdx.x * Tile::kCells + p.only_cell : blockIdx.x);
  if (cell.length == 0 && !L::kComposites) return;
  BackwardPixel<L, float> state{};
  Pixel<float, int> pixel = first_pass(p, cell, memory, state);

  const auto target = [&](const Splat& splat, int slot) {
    if (!ordered) return slot;
    const Box<int> box = Tile::tiles_under(splat.box);
    const int x = cell.left / Tile::kWidth - box.left, y = cell.top / Tile::kHeight - box.top;
    return p.lists.first_entries[slot] + y * (box.right - box.left + 1) + x;
  };
  backward(cell, p.lists.splats, pixel.last, memory.backlog, memory.group, target, [&] {
    float sums[L::kSums];
    sum_group(memory, cell, p.settings, state, pixel, sums);
    flush(memory, sums, p.targets);
  });
}

// A thread owns four sums of a splat.
__global__ void __launch_bounds__(kMergeThreads) merge_kernel(MomentCells p) {
  const int quads = p.stride / 4;
  const int64_t item = int64_t(blockIdx.x) * kMergeThreads + threadIdx.x, slot = item / quads;
  if (slot >= p.extent.splats) return;
  const auto* rows = reinterpret_cast<const Floats<4>*>(p.lists.partials) +
                     int64_t(p.lists.first_entries[slot]) * quads + item % quads;
  Floats<4> total{};
  for (int left = count_entries(p.lists.splats[slot]); left; --left, rows += quads) {
    const Floats<4> row = *rows;
    POPTIMAL_UNROLL
    for (int i = 0; i < 4; ++i) total.v[i] += row.v[i];
  }
  reinterpret_cast<Floats<4>*>(p.sums)[item] = total;
}

template <class L>
void launch_moments(const Context& context, MomentCells p) {
  check(cudaFuncSetAttribute(moments_kernel<L>, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared));
  if (const size_t rows = context.ordered ? p.extent.entries : p.extent.splats)
    check(cudaMemsetAsync(p.targets, 0, sizeof(float) * p.stride * rows, stream_of(context)));
  dim3 grid = cell_grid(p);
  if (!context.ordered) return launch(context, moments_kernel<L>, grid, kWarp, 0, p);
  grid.x /= Tile::kCells;
  for (p.only_cell = 0; p.only_cell < Tile::kCells; ++p.only_cell)
    launch(context, moments_kernel<L>, grid, kWarp, 0, p);
  const int64_t items = int64_t(p.extent.splats) * (p.stride / 4);
  launch(context, merge_kernel, divide_up<int64_t>(items, kMergeThreads), kMergeThreads, 0, p);
}

}  // namespace

void moments(const Context& context, const Moments& p, Workspace& workspace, Workspace* lists) {
  const OnDevice device(context);
  const TileLists tiles = lists ? reuse_lists(context, p, p.stride, workspace, *lists)
                                : bin(context, p, p.stride, nullptr, workspace, nullptr);
  const MomentCells cells{p, tiles, -1, context.ordered ? tiles.partials : p.sums};
  with_layout(p.layout, [&](auto layout) { launch_moments<decltype(layout)>(context, cells); });
}

}  // namespace poptimal::cuda
