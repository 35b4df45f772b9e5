#include "ops/support/device.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <array>
#include <atomic>
#include <optional>
#include <string>

#include "kernels/scatter/schedule.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::ops {
namespace {

// What tests and benchmarks put in place of the GPU's own limits and thresholds.
struct Overrides {
  std::string forced_kernel;
  Tuning tuning;
  Device device;
};
std::optional<Overrides> overrides;

int architecture_of(c10::DeviceIndex index) {
  static std::array<std::atomic<int>, C10_COMPILE_TIME_MAX_GPUS> plus_one{};
  int known = plus_one.at(index).load(std::memory_order_relaxed);
  if (known == 0) {
    const c10::cuda::CUDAGuard guard(index);
    plus_one.at(index) = known = compiled_architecture() + 1;
  }
  return known - 1;
}

void for_each_setting(Device& device, Tuning& tuning, auto&& visit) {
  visit("multiprocessors", device.multiprocessors);
  visit("shared_bytes", device.shared_bytes);
  visit("l2_bytes", device.l2_bytes);
  for_each_threshold(tuning, visit);
}

c10::Dict<std::string, double> read_settings() {
  Device device = device_to_ask_about();
  Tuning tuning = *device.tuning;
  c10::Dict<std::string, double> settings;
  for_each_setting(device, tuning, [&](const char* name, auto value) {
    settings.insert(name, static_cast<double>(value));
  });
  settings.insert("max_half_roundings", scatter::kMaxHalfRoundings);
  return settings;
}

// Replaces the last call's overrides. No op may run meanwhile.
void override_settings(std::string kernel, const c10::Dict<std::string, double>& settings) {
  overrides.reset();
  for (auto& known : known_tunings) known = nullptr;
  if (kernel.empty() && settings.empty()) return;
  const Device device = device_to_ask_about();
  Overrides& made = overrides.emplace(Overrides{std::move(kernel), *device.tuning, device});
  made.device.forced_kernel = made.forced_kernel;
  made.device.tuning = &made.tuning;
  for_each_setting(made.device, made.tuning, [&]<typename T>(const char* name, T& value) {
    if (settings.contains(name)) value = static_cast<T>(settings.at(name));
  });
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  m.def("_settings() -> Dict(str, float)", read_settings);
  m.def("_override_settings(str kernel, Dict(str, float) settings) -> ()", override_settings);
}

}  // namespace

bool is_current_device_covered() {
  return architecture_of(c10::cuda::current_device()) != 0;
}

const Tuning& find_tuning(c10::DeviceIndex index) {
  return *(known_tunings.at(index) =
               overrides ? &overrides->tuning : &tuning_for(architecture_of(index)));
}

Device current_device() {
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  const cudaDeviceProp* gpu = at::cuda::getDeviceProperties(stream.device_index());
  Device device{gpu->multiProcessorCount, static_cast<int>(gpu->sharedMemPerBlockOptin),
                gpu->l2CacheSize, architecture_of(stream.device_index())};
  TORCH_CHECK(device.architecture != 0, "this build of fastpw does not cover the ", gpu->name,
              ". Rebuild it from its source folder with: TORCH_CUDA_ARCH_LIST=", gpu->major, ".",
              gpu->minor, " pip install --no-build-isolation --no-deps --force-reinstall .");
  if (overrides) device = overrides->device;
  device.stream = stream.stream();
  return device;
}

Device device_to_ask_about() {
  if (overrides) return overrides->device;
  return c10::cuda::device_count() > 0 && is_current_device_covered() ? current_device() : kH100;
}

}  // namespace fastpw::ops
