// The GPU as the kernels' schedules see it.
#pragma once

#include <c10/core/Device.h>
#include <c10/cuda/CUDAMacros.h>

#include <array>
#include <atomic>

#include "kernels/common/device.h"

namespace fastpw::ops {

// The current device and its current stream. Raises if the build has no code for that GPU.
Device current_device();

// The same, or an H100 if there is no GPU: for questions about calls that will not be made here.
Device device_to_ask_about();

bool is_current_device_covered();

// By device, once find_tuning() has been called for it.
inline std::array<std::atomic<const Tuning*>, C10_COMPILE_TIME_MAX_GPUS> known_tunings;
const Tuning& find_tuning(c10::DeviceIndex index);

// The thresholds alone, for calls that will mostly be declined.
inline const Tuning& tuning_of(c10::DeviceIndex index) {
  const Tuning* known = known_tunings[index].load(std::memory_order_relaxed);
  return known ? *known : find_tuning(index);
}

}  // namespace fastpw::ops
