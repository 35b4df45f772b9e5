// A gather, out[entry] = source[index[entry]], or the assignment that is its reverse, and the
// choice of kernel for it.
#pragma once

#include <variant>

#include "kernels/common/rows.h"
#include "kernels/grouping/schedule.h"

namespace fastpw::gather {

using indexed::FlatItems;
using indexed::kOut;
using indexed::kSource;

struct Problem : indexed::Rows {
  Addressing addressing;  // A plain index is not windowed here.
  bool assigns = false;   // Whether the index is into the output, whose rows then fit 32 bits.
  const Entry* planned = nullptr;  // Optional: the entries by row.
};

inline constexpr int kRepeats = 4;

// Threads copy packs straight from global memory.
struct Copy {
  static constexpr const char* kName = "gather.rows";
  FlatItems items;
  // An item may stand for kRepeats packs with one index, up to the one at `last_repeat`.
  Offsets<2> repeat_step{};
  Offsets<2> last_repeat{};
  // Whether entries go in the order of their rows, so that each row is fetched once.
  bool is_by_row = false;
  Buffer sorted_list;
  grouping::SortSchedule sort;
};

// A block holds one batch of narrow rows in shared memory.
struct BlockPerBatch {
  static constexpr const char* kName = "gather.block_per_batch";
  uint32_t width = 1;
  int threads = 0;
  int shared_bytes = 0;
};

struct Schedule {
  std::variant<Copy, BlockPerBatch> kernel;
  int64_t workspace_bytes = 0;
};

Schedule choose(const Problem& problem, const Device& device);

void launch(const Problem& problem, const Copy& schedule, void* workspace, const Device& device);
void launch(const Problem& problem, const BlockPerBatch& schedule, void* workspace,
            const Device& device);

}  // namespace fastpw::gather
