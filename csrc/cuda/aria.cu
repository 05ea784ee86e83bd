// The tasks of poptimal_cuda.aria. No atomics, so results are the same on every run.
#include "aria/tasks.h"
#include "cuda/items.cuh"

namespace poptimal::cuda {
namespace {

using aria::kFeatures;

constexpr int kCameras = 64;  // in a block of the support kernel, and cells in its shared memory
constexpr int kPoolWarps = 8;

template <class Items>
void run(const Context& context, const Items& p) {
  launch_items(context, item_kernel<Items>, p.count, p);
}

// A thread owns a camera, so its sums stay in registers. Cells go by in shared memory.
template <bool Occluded>
__global__ void __launch_bounds__(kCameras) aria_support_kernel(aria::Support p) {
  aria::Cell<float>* cells = shared_memory<aria::Cell<float>>();
  const int groups = divide_up(p.views, kCameras), thread = threadIdx.x, part = blockIdx.y;
  const int state = blockIdx.x / groups, view = blockIdx.x % groups * kCameras + thread;
  const aria::Lens lens = p.lenses[state * p.views + min(view, p.views - 1)];
  double totals[kFeatures] = {};
  for (int64_t first = part * kCameras; first < p.size; first += p.parts * kCameras) {
    const int64_t i = int64_t(state) * p.size + first + thread;
    aria::Cell<float> own{};
    if (first + thread < p.size && p.counts_at(i)) {
      for (int k = 0; k < 3; ++k)
        own.point[k] = p.points[3 * i + k], own.first[k] = p.first[3 * i + k];
      own.chance = p.chances[i];
      own.prepare(p, p.counts[i], p.second + 9 * i);
    }
    cells[thread] = own;
    __syncthreads();
    float sums[kFeatures] = {};
    for (int k = 0; view < p.views && k < kCameras; ++k) {
      const aria::Cell<float>& cell = cells[k];
      if (cell.chance == 0.f) continue;
      const aria::Seen<float> seen = aria::see(lens, cell.point, p.span);
      if (!seen.inside || (Occluded && p.occluders.hide(lens.camera.eye, cell.point))) continue;
      cell.add(seen, p.threshold, sums);
    }
    POPTIMAL_UNROLL
    for (int k = 0; k < kFeatures; ++k) totals[k] += sums[k];
    __syncthreads();
  }
  POPTIMAL_UNROLL
  for (int k = 0; k < kFeatures; ++k)
    if (view < p.views) p.sums(state, part, view)[k] = totals[k];
}

void run(const Context& context, const aria::Support& p) {
  launch(context, p.occluders.map.count ? aria_support_kernel<true> : aria_support_kernel<false>,
         dim3(p.states * divide_up(p.views, kCameras), p.parts), kCameras,
         kCameras * sizeof(aria::Cell<float>), p);
}

// A thread owns a channel of a point.
__global__ void __launch_bounds__(kItemThreads) aria_sample_kernel(aria::Sample p) {
  if (item() >= int64_t(p.size) * p.channels) return;
  const int point = item() / p.channels, channel = item() % p.channels;
  float sum = p.sums[item()];
  for (int frame = 0; frame < p.frames; ++frame)
    if (p.uses(frame, point)) sum += p.taps(frame, point)(channel * p.strides[1]);
  p.sums[item()] = sum;
}

void run(const Context& context, const aria::Sample& p) {
  launch_items(context, aria_sample_kernel, int64_t(p.size) * p.channels, p);
}

struct Tally {
  double sum, squares;
  float most;
  int at, count;
};

// A block owns 32 channels of a pool. Its warps take turns at runs of points: first a lane owns a
// point and tests it, then a lane owns a channel. Their tallies meet in shared memory.
__global__ void __launch_bounds__(kPoolWarps* kWarp) aria_pool_kernel(aria::Pool p) {
  Tally* tallies = shared_memory<Tally>();
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int pool = blockIdx.x, state = pool / p.views, channel = blockIdx.y * kWarp + lane;
  Tally t{0, 0, -INFINITY, 0, 0};
  for (int64_t first = warp * kWarp; first < p.size; first += kPoolWarps * kWarp) {
    const bool is_member = first + lane < p.size && p.holds(state, pool % p.views, first + lane);
    uint32_t members = __ballot_sync(kAllLanes, is_member);
    t.count += __popc(members);
    for (; members && channel < p.channels; members &= members - 1) {
      const int point = first + __popc(~members & (members - 1));
      aria::tally(p.row(state, point)[channel], point, t.sum, t.squares, t.most, t.at);
    }
  }
  tallies[threadIdx.x] = t;
  __syncthreads();
  if (warp > 0 || channel >= p.channels) return;
  for (int other = 1; other < kPoolWarps; ++other) {
    const Tally more = tallies[other * kWarp + lane];
    t.sum += more.sum, t.squares += more.squares, t.count += more.count;
    if (more.most > t.most || (more.most == t.most && more.at < t.at))
      t.most = more.most, t.at = more.at;
  }
  p.finish(pool, channel, t.count, t.sum, t.squares, t.most, t.at);
}

void run(const Context& context, const aria::Pool& p) {
  launch(context, aria_pool_kernel, dim3(p.states * p.views, divide_up(p.channels, kWarp)),
         kPoolWarps * kWarp, kPoolWarps * kWarp * sizeof(Tally), p);
}

// A warp owns a point, and a lane some of its channels.
__global__ void __launch_bounds__(kItemThreads) aria_unpool_kernel(aria::Unpool p) {
  if (item() / kWarp < p.count) p(item() / kWarp, item() % kWarp, kWarp);
}

void run(const Context& context, const aria::Unpool& p) {
  launch_items(context, aria_unpool_kernel, p.count * kWarp, p);
}

}  // namespace

void run_aria(const Context& context, const aria::Task& task) {
  const OnDevice device(context);
  std::visit([&](const auto& what) { run(context, what); }, task.what);
}

}  // namespace poptimal::cuda
