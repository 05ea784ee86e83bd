// A batch's tile lists.
//
// Tiles are taken in rounds of as many as the workspace holds lists for. Lists that are kept for a
// later call are all there at once, and then rounds bound only the scratch.
#pragma once

#include "cpu/stages.h"

namespace poptimal::POPTIMAL_ISA {

struct Bins {
  int parts;  // a part is a run of slots that one thread bins and merges
  int tiles;
  int64_t capacity;  // entries in a round of more than one tile
  bool is_kept;
  Splat* splats;
  int* cursors;  // [parts, tiles]: first a count, then where the part's entries end
  int *lengths, *starts, *schedule;  // [tiles]
  int* slots;
  SortKey* order;
  Spare* spare;
  float* partials;  // [capacity, stride]

  Bins(const Context& context, const Extent& extent, int stride, int64_t capacity, Workspace& space,
       Workspace* kept);

  int round_end(int first_tile) const;
  int part_start(const Batch& batch, int part) const {
    return int64_t(batch.extent.splats) * part / parts;
  }
};

int64_t capacity_within(const Context& context, const Extent& extent, int stride, size_t bytes);
void count_entries(const Context& context, const Batch& batch, const Bins& bins);
// For the tiles [first, end), whose entries are numbered from 0.
void fill_lists(const Context& context, const Batch& batch, const Bins& bins, int first, int end);

}  // namespace poptimal::POPTIMAL_ISA
