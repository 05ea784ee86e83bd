// The pixel kernel: the backward pass, fused with the moment sums. A block is one warp, which owns
// a cell of 8 x 4 pixels. There are no block barriers, and nothing is stored for a pixel.
//
// A first pass finds each pixel's transmittance. The second goes back to front, 16 splats at a
// time:
//   1. a lane owns a pixel, and writes its Pair with each splat to shared memory;
//   2. a lane owns a splat and half of the cell, and sums those 16 Pairs without a branch;
//   3. the halves meet in shared memory, and neighbouring lanes add a splat's sums to its slot.
//
// Atomics: one for each four sums of a (cell, splat) from sm_90 on, one for each sum before, and
// none for a pixel.
#include "cuda/cell.cuh"

namespace poptimal::cuda {
namespace {

constexpr int kGroup = 16;
constexpr int kHalves = kWarp / kGroup, kHalfRows = Tile::kCellHeight / kHalves;
constexpr int kQueue = 64;  // holds a scan of 32 entries on top of an unfinished group

// Shared memory lets 20 warps share an SM of sm_90. Older chips hold too few to be short of
// registers.
#if __CUDA_ARCH__ >= 900
constexpr int kWarpsPerSm = 20;
#else
constexpr int kWarpsPerSm = 8;
#endif

struct alignas(16) SharedPair : Pair<float> {};

struct alignas(8) Queued {
  int position, slot;
};

template <class L>
struct CellMemory {
  // An odd number of quads in a row keeps 16-byte accesses free of bank conflicts.
  static constexpr int kQuads = divide_up(L::kSums, 4), kRowQuads = kQuads | 1;

  union {
    Staged first_pass[kWarp];
    SharedPair pairs[kGroup][kWarp + 1];
    Floats<4> quads[kWarp][kRowQuads];
    Floats<kAtomicWidth> pieces[kWarp][4 * kRowQuads / kAtomicWidth];
  };
  Staged group[kGroup];
  Queued queue[kQueue];
};

struct MomentCells : Moments {
  TileLists lists;
};

template <class L>
__device__ __forceinline__ void sum_half(const Cell& cell, const CellMemory<L>& memory,
                                         float* sums) {
  const int splat = threadIdx.x % kGroup, half = threadIdx.x / kGroup;
  const Shape<float> shape = memory.group[splat].shape;
  POPTIMAL_UNROLL
  for (int i = 0; i < kHalfRows; ++i) {
    const int row = half * kHalfRows + i;
    const Whitened<float> z = whiten(shape, cell.left + 0.5f, cell.top + row + 0.5f);
    RowSums<L, float> row_sums;
    POPTIMAL_UNROLL
    for (int x = 0; x < Tile::kCellWidth; ++x) {
      const SharedPair pair = memory.pairs[splat][row * Tile::kCellWidth + x];
      row_sums.add(pair, x ? fused(shape.xx, float(x), z.z1) : z.z1, x == 0);
    }
    row_sums.fold(z.z2, i == 0, sums);
  }
}

template <class L>
__device__ __forceinline__ void flush(CellMemory<L>& memory, const float* sums, float* slots) {
  constexpr int kPieces = divide_up(L::kSums, kAtomicWidth);
  const uint32_t halves = __ballot_sync(kAllLanes, sums[0] > 0.f);
  const uint32_t blended = halves | halves >> kGroup;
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
  for (int first = 0; first < kGroup * kPieces; first += kWarp) {
    const unsigned splat = (first + threadIdx.x) / kPieces, piece = (first + threadIdx.x) % kPieces;
    if (splat >= kGroup || !(blended >> splat & 1)) continue;
    Floats<kAtomicWidth> total = memory.pieces[splat][piece];
    const Floats<kAtomicWidth> lower = memory.pieces[splat + kGroup][piece];
    POPTIMAL_UNROLL
    for (int i = 0; i < kAtomicWidth; ++i) total.v[i] += lower.v[i];
    add_atomically(slots + size_t(memory.group[splat].slot) * L::kStride + piece * kAtomicWidth,
                   total.v);
  }
}

template <class L>
__global__ void __launch_bounds__(kWarp, kWarpsPerSm) moments_kernel(MomentCells p) {
  CellMemory<L>& memory = *shared_memory<CellMemory<L>>();
  const int lane = threadIdx.x;
  const Cell cell(p, p.lists);
  if (cell.length == 0) return;
  Pixel<float, int> pixel =
      forward<false>(cell, p.lists.splats, p.settings, memory.first_pass, nullptr);

  int unread = min(pixel.stop, cell.length);
  for (int step = kWarp / 2; step; step /= 2)
    unread = max(unread, __shfl_xor_sync(kAllLanes, unread, step));
  Cell::Entry next = cell.fetch(unread - 1 - lane);
  unsigned head = 0;
  int queued = 0;
  float behind[3] = {p.settings.background[0], p.settings.background[1], p.settings.background[2]};
  while (true) {
    for (; queued < kGroup && unread > 0; unread -= kWarp) {
      const int slot = cell.slot_of(next), position = unread - 1 - lane;
      next = cell.fetch(position - kWarp);
      const Ranking ranking(slot);
      if (slot >= 0) memory.queue[(head + queued + ranking.rank) % kQueue] = {position, slot};
      queued += ranking.count;
    }
    if (queued <= 0) return;
    __syncwarp();
    if (lane < kGroup) {
      Staged splat{{}, kNeverStopped, 0, {}, 0.f};  // padding, which no pixel blends
      if (lane < queued) {
        const Queued entry = memory.queue[(head + lane) % kQueue];
        splat = stage(p.lists.splats, entry.position, entry.slot);
      }
      memory.group[lane] = splat;
    }
    head += kGroup;
    queued -= kGroup;
    __syncwarp();

    POPTIMAL_UNROLL
    for (int i = 0; i < kGroup; ++i) {
      const Staged splat = memory.group[i];
      memory.pairs[i][lane] = {blend_backward(cell.power(splat.shape), splat.position, splat.colour,
                                              p.settings, pixel, behind)};
    }
    __syncwarp();
    float sums[L::kSums];
    sum_half(cell, memory, sums);
    flush(memory, sums, p.sums);
  }
}

template <class L>
void launch_moments(const Context& context, const MomentCells& p) {
  check(cudaFuncSetAttribute(moments_kernel<L>, cudaFuncAttributePreferredSharedMemoryCarveout,
                             cudaSharedmemCarveoutMaxShared));
  launch(context, moments_kernel<L>, cell_grid(p), kWarp, sizeof(CellMemory<L>), p);
}

}  // namespace

void moments(const Context& context, const Moments& p, Workspace& workspace) {
  if (p.extent.splats == 0) return;
  const OnDevice device(context);
  const MomentCells cells{p, bin(context, p, workspace)};
  check(cudaMemsetAsync(p.sums, 0, sizeof(float) * p.stride * p.extent.splats, stream_of(context)));
  if (p.stride == ShortLayout::kStride)
    launch_moments<ShortLayout>(context, cells);
  else
    launch_moments<FullLayout>(context, cells);
}

}  // namespace poptimal::cuda
