// A pointwise problem, and the choice of kernel for it.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/common/device.h"
#include "kernels/common/dtype.h"
#include "kernels/common/layout.h"

namespace fastpw::pointwise {

inline constexpr int kMaxOperands = 5;
inline constexpr int kThreads = 128;
inline constexpr int64_t kShortRow = 1 << 15;

struct Operand {
  void* data = nullptr;  // Without data, an input is `constant` and an output is not wanted.
  Constant constant;
  int64_t component_stride = 0;
  DType dtype = DType::kF32;
};

struct Problem {
  DType dtype = DType::kF32;  // Inputs are rounded to this, and so are results.
  int outputs = 1;
  int inputs = 0;
  int components = 1;                          // Elements in an item: 3 for vectors in space.
  std::array<Operand, kMaxOperands> operands;  // Outputs first.
  Layout<kMaxOperands> layout;                 // In the outputs' order.
};

enum class Kernel : uint8_t {
  kSmall,       // Any strides, an element at a time.
  kAligned,     // Each run of each operand is an aligned vector, or broadcast.
  kStrided,     // Any strides.
  kConverting,  // Any strides and dtypes.
};

// Which items a thread takes.
enum class Walk : uint8_t {
  kRuns,         // Neighbours, so that they can move as one vector.
  kTiles,        // Neighbours again, with the block on a patch of the two fastest dimensions.
  kInterleaved,  // Items a block apart: without vectors, neighbouring lanes should coalesce.
};

// Items that a thread loads at once from one operand.
constexpr int run_length(Kernel kernel, int element_bytes, int components) {
  if (kernel == Kernel::kSmall) return components > 1 ? 1 : lesser(kVectorBytes / element_bytes, 4);
  const int most = kernel == Kernel::kAligned ? 16 : 8;
  const int items = lesser(kVectorBytes / element_bytes, most);
  if (kernel == Kernel::kConverting) return 4;
  return components > 1 ? lesser(items, 4) : items;
}

// Whether the aligned kernel widens `input` itself: the mixes that autocast and indices bring
// about.
constexpr bool is_half_as_wide(DType input, DType dtype) {
  return (dtype == DType::kF32 && is_half(input)) ||
         (dtype == DType::kF64 && input == DType::kF32) ||
         (dtype == DType::kI64 && input == DType::kI32);
}

// Two runs of one input keep 32 KiB or more in flight on a multiprocessor.
constexpr int runs_per_thread(int inputs, int components) {
  return inputs * components > 2 ? 1 : 2;
}

struct Schedule {
  Kernel kernel = Kernel::kAligned;
  Walk walk = Walk::kRuns;
  bool converts = false;
  Layout<kMaxOperands> layout;
  uint32_t blocks = 0;
  uint32_t lead = 0;      // kRuns: the first run is this much shorter, which aligns the others.
  uint32_t linear = 0;    // Bit k: operand k has one stride through all dimensions.
  uint32_t gathered = 0;  // Bit k, for kAligned: input k is broadcast, but changes within a run.
  int tile_row_bits = 0;
  uint32_t tiles_across = 1;
  Offsets<kMaxOperands> repeat_stride{};  // For kSmall, if `layout` is only the first repeat.

  [[nodiscard]] const char* name() const;
};

// `problem` must fit one launch.
Schedule choose(const Problem& problem, const Device& device);

// Calls `launch(piece, schedule)` for each launch that `problem` needs, and names the last one.
template <typename Visit>
const char* for_each_launch(const Problem& problem, const Device& device, Visit&& launch) {
  const char* name = nullptr;
  for_each_piece(problem.layout, kMaxOperands, [&](const auto& layout, const auto& origin) {
    Problem piece = problem;
    piece.layout = layout;
    for (int k = 0; k < kMaxOperands; ++k) {
      Operand& operand = piece.operands[k];
      operand.data = advance(operand.data, origin[k], operand.dtype);
    }
    const Schedule schedule = choose(piece, device);
    launch(piece, schedule);
    name = schedule.name();
  });
  return name;
}

}  // namespace fastpw::pointwise
