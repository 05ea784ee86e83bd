// The tasks of poptimal_cuda.aria. Sums are in a fixed order, so no bit depends on the threads.
#include "aria/tasks.h"
#include "cpu/items.h"

namespace poptimal::POPTIMAL_ISA {

// Candidates are pinholes, so this is seldom reached.
POPTIMAL_INLINE Lanes arc(Lanes across, Lanes along) {
  for (int lane = 0; lane < kLanes; ++lane)
    across.v[lane] = aria::arc(across.v[lane], along.v[lane]);
  return across;
}

namespace {

using aria::kFeatures;

template <class Items>
void run(const Context& context, const Items& items) {
  run_items(context, items);
}

// Returns how many vectors the cells that count in [first, end) fill.
int load_cells(const aria::Support& p, int state, int first, int end, aria::Cell<Lanes>* cells) {
  const int64_t base = int64_t(state) * p.size;
  int ids[kChunk + kLanes], count = 0;
  for (int i = first; i < end; ++i) ids[count] = i, count += p.counts_at(base + i);
  pad_ids(ids, count);
  for (int i = 0; i < count; i += kLanes) {
    aria::Cell<Lanes>& cell = cells[i / kLanes];
    Lanes views, moment[9];
    Rows(p.points + 3 * base, 3, ids + i).load(0, 3, cell.point);
    Rows(p.first + 3 * base, 3, ids + i).load(0, 3, cell.first);
    Rows(p.second + 9 * base, 9, ids + i).load(0, 9, moment);
    Rows(p.chances + base, 1, ids + i).load(0, 1, &cell.chance);
    Rows(p.counts + base, 1, ids + i).load(0, 1, &views);
    for (int lane = count - i; lane < kLanes; ++lane) cell.chance.v[lane] = 0.f;
    cell.prepare(p, views, moment);
  }
  return divide_up(count, kLanes);
}

Mask unhidden(const aria::Support& p, const aria::Lens& lens, const Lanes* points, Mask inside) {
  Floats clear{};
  for (unsigned bits = lane_bits(inside); bits; bits &= bits - 1) {
    const int lane = __builtin_ctz(bits);
    const float point[3] = {points[0].v[lane], points[1].v[lane], points[2].v[lane]};
    clear[lane] = !p.occluders.hide(lens.camera.eye, point);
  }
  return Lanes(clear) > 0.f;
}

// A lane owns a cell. A chunk of them stays in L1 while the cameras go by.
void run(const Context& context, const aria::Support& p) {
  for_each(context, int64_t(p.states) * p.parts, [&](int64_t task) {
    const int state = task / p.parts, part = task % p.parts;
    std::fill_n(p.sums(state, part, 0), size_t(p.views) * kFeatures, 0.);
    for (int64_t first = part * kChunk; first < p.size; first += p.parts * kChunk) {
      aria::Cell<Lanes> cells[kChunk / kLanes];
      const int vectors =
          load_cells(p, state, first, std::min<int64_t>(first + kChunk, p.size), cells);
      for (int view = 0; vectors && view < p.views; ++view) {
        const aria::Lens lens = p.lenses[state * p.views + view];
        Lanes sums[kFeatures] = {0.f, 0.f, 0.f, 0.f, 0.f};
        for (int i = 0; i < vectors; ++i) {
          aria::Seen<Lanes> seen = aria::see(lens, cells[i].point, p.span);
          if (p.occluders.map.count) seen.inside = unhidden(p, lens, cells[i].point, seen.inside);
          if (lane_bits(seen.inside)) cells[i].add(seen, p.threshold, sums);
        }
        double* totals = p.sums(state, part, view);
        const Quad four = lane_totals(sums[0], sums[1], sums[2], sums[3]);
        for (int i = 0; i < 4; ++i) totals[i] += four[i];
        totals[4] += lane_totals(sums[4], sums[4], sums[4], sums[4])[0];
      }
    }
  });
}

// Where channels lie apart, a task takes a few whole planes, which fit in its cache. Where they
// lie together, it takes all of them for a run of points.
void run(const Context& context, const aria::Sample& p) {
  constexpr int kPlanes = 4;
  const bool together = p.strides[1] == 1;
  const int64_t tasks = together ? divide_up(p.size, kChunk) : divide_up(p.channels, kPlanes);
  for_each(context, tasks, [&](int task) {
    const int first = together ? task * kChunk : 0, low = together ? 0 : task * kPlanes;
    const int end = together ? std::min(first + kChunk, p.size) : p.size;
    const int high = together ? p.channels : std::min(low + kPlanes, p.channels);
    for (int frame = 0; frame < p.frames; ++frame) {
      for (int base = first; base < end; base += kChunk) {
        int ids[kChunk + 1], count = 0;
        aria::Sample::Taps taps[kChunk];
        for (int i = base; i < std::min(base + kChunk, end); ++i)
          ids[count] = i, count += p.uses(frame, i);
        for (int i = 0; i < count; ++i) taps[i] = p.taps(frame, ids[i]);
        for (int i = 0; i < count; ++i) {
          float* __restrict out = p.sums + size_t(ids[i]) * p.channels;
          const aria::Sample::Taps tap = taps[i], next = taps[std::min(i + 6, count - 1)];
          if (together) {
            for (int c = 0; c < high; ++c) out[c] += tap(c);
            continue;
          }
          for (int c = low; c < high; ++c) {
            __builtin_prefetch(next.corner + c * p.strides[1]);
            __builtin_prefetch(next.corner + c * p.strides[1] + next.below);
            out[c] += tap(c * p.strides[1]);
          }
        }
      }
    }
  });
}

// The members of a pool among the points [first, end). Here a lane owns a point.
int find_members(const aria::Pool& p, int state, int view, int first, int end, int* ids) {
  int count = 0, point = first;
  const int8_t* admitted = p.admitted + size_t(state) * p.size;
  const float* coordinates = p.coordinates + size_t(state) * 3 * p.size;
  if (p.lenses) {
    const aria::Lens lens = p.lenses[state * p.views + view];
    for (; point + kLanes <= end; point += kLanes) {
      Lanes place[3];
      for (size_t i = 0; i < 3; ++i)
        std::memcpy(&place[i].v, coordinates + i * p.size + point, sizeof(Floats));
      for (unsigned bits = lane_bits(aria::see(lens, place, p.span).inside); bits;
           bits &= bits - 1) {
        ids[count] = point + __builtin_ctz(bits);
        count += admitted[ids[count]];
      }
    }
  }
  for (; point < end; ++point) ids[count] = point, count += p.holds(state, view, point);
  return count;
}

// A task owns a block of channels of a few pools, which share each chunk of points in the cache.
void run(const Context& context, const aria::Pool& p) {
  constexpr int kBlock = 256, kMostViews = 8;
  const int blocks = divide_up(p.channels, kBlock);
  const int64_t spare = int64_t(p.states) * p.views * blocks / (4 * context.threads);
  const int together = std::clamp<int64_t>(spare, 1, kMostViews),
            groups = divide_up(p.views, together);
  for_each(context, int64_t(p.states) * groups * blocks, [&](int64_t task) {
    const int state = task / blocks / groups, low = task % blocks * kBlock;
    const int first_view = task / blocks % groups * together;
    const int views = std::min(together, p.views - first_view),
              width = std::min(kBlock, p.channels - low);
    struct {
      double sums[kBlock], squares[kBlock];
      float most[kBlock];
      int at[kBlock], total;
    } tallies[kMostViews] = {};
    for (auto& t : tallies) std::fill_n(t.most, kBlock, -INFINITY);
    for (int64_t first = 0; first < p.size; first += kChunk) {
      for (int view = 0; view < views; ++view) {
        int ids[kChunk + 1];
        const int count = find_members(p, state, first_view + view, first,
                                       std::min<int64_t>(first + kChunk, p.size), ids);
        auto& t = tallies[view];
        for (int i = 0; i < count; ++i) {
          prefetch_row(p.row(state, ids[std::min(i + 8, count - 1)]) + low, 0, width);
          const float* row = p.row(state, ids[i]) + low;
          const int point = ids[i];
          for (int c = 0; c < width; ++c)
            aria::tally(row[c], point, t.sums[c], t.squares[c], t.most[c], t.at[c]);
        }
        t.total += count;
      }
    }
    for (int view = 0; view < views; ++view) {
      const auto& t = tallies[view];
      for (int c = 0; c < width; ++c)
        p.finish(state * p.views + first_view + view, low + c, t.total, t.sums[c], t.squares[c],
                 t.most[c], t.at[c]);
    }
  });
}

}  // namespace

void run_aria(const Context& context, const aria::Task& task) {
  std::visit([&](const auto& what) { run(context, what); }, task.what);
}

}  // namespace poptimal::POPTIMAL_ISA
