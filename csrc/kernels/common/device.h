// What schedules and launches need to know of the GPU.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <string_view>

namespace fastpw {

// Only declared, so that changing a threshold recompiles no kernel.
struct Tuning;
extern const Tuning kSm90Tuning;  // Hopper and later.
extern const Tuning kSm80Tuning;  // Ampere and Ada.

constexpr const Tuning& tuning_for(int architecture) {
  return architecture >= 90 ? kSm90Tuning : kSm80Tuning;
}

struct Device {
  int multiprocessors;
  int shared_bytes;  // The most that one block may ask for.
  int64_t l2_bytes;
  // Of the code that runs, such as 90. The GPU may be newer, and run that code from PTX.
  int architecture;
  const Tuning* tuning = &tuning_for(architecture);
  // A name from fastpw.explain. That kernel gets every problem that it gives the right answer to.
  std::string_view forced_kernel;
  cudaStream_t stream = nullptr;

  // Whether to use a kernel that can run the problem. Forcing one of its family overrules `wins`.
  [[nodiscard]] bool takes(std::string_view kernel, bool wins) const {
    if (forced_kernel.empty()) return wins;
    const std::string_view family = kernel.substr(0, kernel.find('.'));
    return forced_kernel.starts_with(family) ? forced_kernel == kernel : wins;
  }
};

inline constexpr Device kH100{132, 227 << 10, 50 << 20, 90};

// Device::architecture for the current GPU, or 0 if the build has no code for it.
int compiled_architecture();

// Counts this thread's launches, failed ones too. Once it has moved, an output may have changed.
inline thread_local int64_t launches_begun = 0;

}  // namespace fastpw
