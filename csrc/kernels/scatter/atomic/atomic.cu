// Sums and extrema by atomics.
#include "kernels/scatter/atomic/atomic.cuh"
#include "kernels/scatter/reducers/extrema.h"
#include "kernels/scatter/reducers/sums.h"

namespace fastpw::scatter {
namespace {

template <typename R>
void merge_into(void* out, const R& reducer, const Problem& problem, const Atomic& schedule,
                const Device& device) {
  if constexpr (std::is_same_v<R, Sum<float>>) {
    if (problem.weight && schedule.items.width > 1)
      return launch_pieces<kAtomicWidth, Loads::kWithWeight>(reducer, problem, schedule, out,
                                                             device);
    if (problem.weight)
      return launch_pieces<1, Loads::kWithWeight>(reducer, problem, schedule, out, device);
  }
  if constexpr (std::is_same_v<typename R::State, float>) {
    if (schedule.source_step)
      return launch_pieces<kAtomicWidth, Loads::kByElement>(reducer, problem, schedule, out,
                                                            device);
    if (schedule.items.width > 1)
      return launch_pieces<kAtomicWidth, Loads::kWhole>(reducer, problem, schedule, out, device);
  }
  launch_pieces<1, Loads::kWhole>(reducer, problem, schedule, out, device);
}

}  // namespace

void launch(const Problem& problem, const Atomic& schedule, void* workspace, const Device& device) {
  const auto run = [&]<typename R>(const R& reducer) {
    if constexpr (R::kNeedsScratch) {
      const int64_t bytes = schedule.scratch->elements * sizeof(typename R::State);
      fill_scratch(workspace, bytes, bit_cast<uint32_t>(R::identity()), device);
      merge_into(workspace, reducer, schedule.scratch->problem, schedule, device);
      close_scratch(StateCells<R>{reducer, static_cast<const R::State*>(workspace)},
                    *schedule.scratch, static_cast<R::Element*>(problem.out), device);
    } else {
      merge_into(problem.out, reducer, problem, schedule, device);
    }
  };
  if (problem.reduction == Reduction::kSum) return visit_sum(problem, run);
  visit_floating(problem.dtype, [&]<typename T>(Type<T>) {
    if constexpr (sizeof(T) <= sizeof(float)) run(KeyedExtremum<T>{{}, problem.smallest});
  });
}

}  // namespace fastpw::scatter
