// Schedules and launches a scatter or a gather that has been described, on the current device.
#pragma once

#include <c10/util/FunctionRef.h>

#include <string_view>

#include "kernels/gather/schedule.h"
#include "kernels/scatter/schedule.h"
#include "ops/indexing/launch.h"

namespace fastpw::ops {

scatter::Output describe_output(const Tensor& tensor);

// Fills in what follows from the output and from torch's settings, once the rows are described.
void complete_scatter(scatter::Problem& problem, const Tensor& out);

std::string_view kernel_for(const scatter::Problem& whole, const Device& device);

// `prepare` gives the output its base, unless the kernel can read that from `whole.initial`.
void run(const char* op, scatter::Problem whole, c10::function_ref<void()> prepare = [] {});
void run(const char* op, const gather::Problem& problem);

// With `self` as the base. Does nothing, and says so, if `how` rules out the kernel that it needs.
bool run_onto(scatter::Problem problem, const Tensor& out, const Tensor& self, const Onto& how);

}  // namespace fastpw::ops
