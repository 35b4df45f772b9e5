#include "ops/indexing/run.h"

#include <ATen/Context.h>

#include <utility>

namespace fastpw::ops {
namespace {

template <typename Problem, typename Schedule>
void launch_as(const char* op, const Problem& problem, const Schedule& schedule, void* workspace,
               const Device& device) {
  std::visit(
      [&](const auto& kernel) {
        launch(problem, kernel, workspace, device);
        log_launch(op, kernel.kName);
      },
      schedule.kernel);
}

}  // namespace

scatter::Output describe_output(const Tensor& tensor) {
  if (!tensor.defined()) return {};
  return {tensor.mutable_data_ptr(), static_cast<int>(tensor.element_size())};
}

void complete_scatter(scatter::Problem& problem, const Tensor& out) {
  using indexed::kOut;
  problem.alpha =
      visit_number(problem.dtype, []<typename T>(Type<T>) { return Constant(convert<T>(1)); });
  problem.results[0] = describe_output(out);
  problem.deterministic = at::globalContext().deterministicAlgorithms();
  if (out.element_size() < 4) {
    const int64_t end = out.storage_offset() + problem.columns.span(kOut) +
                        ((problem.rows - 1) * problem.row_stride[kOut]);
    problem.ends_mid_word =
        std::cmp_greater(round_up(end * out.element_size(), 4), out.storage().nbytes());
  }
}

std::string_view kernel_for(const scatter::Problem& whole, const Device& device) {
  std::string_view name;
  scatter::for_each_part(whole, [&](const scatter::Problem& part) {
    std::visit([&](const auto& kernel) { name = kernel.kName; }, choose(part, device).kernel);
  });
  return name;
}

void run(const char* op, scatter::Problem whole, c10::function_ref<void()> prepare) {
  if (whole.rows == 0 || whole.columns.count() == 0) return;
  const Device device = current_device();
  // One workspace for all parts, so that running out of memory leaves the output as it was.
  c10::SmallVector<scatter::Schedule, 1> schedules;
  int64_t bytes = 0;
  scatter::for_each_part(whole, [&](const scatter::Problem& part) {
    bytes = std::max(bytes, schedules.emplace_back(scatter::choose(part, device)).workspace_bytes);
  });
  const at::DataPtr memory = workspace(bytes);
  if (schedules.size() > 1 || !std::holds_alternative<scatter::BlockPerBatch>(schedules[0].kernel))
    whole.initial = nullptr;
  if (!whole.initial) prepare();
  const scatter::Schedule* schedule = schedules.data();
  scatter::for_each_part(whole, [&](const scatter::Problem& part) {
    launch_as(op, part, *schedule++, memory.get(), device);
  });
}

void run(const char* op, const gather::Problem& problem) {
  const Device device = current_device();
  const gather::Schedule schedule = gather::choose(problem, device);
  const at::DataPtr memory = workspace(schedule.workspace_bytes);
  launch_as(op, problem, schedule, memory.get(), device);
}

bool run_onto(scatter::Problem problem, const Tensor& out, const Tensor& self, const Onto& how) {
  problem.reduction = how.reduction;
  problem.smallest = how.smallest;
  problem.results[1] = describe_output(how.owners);
  problem.base = how.include_self ? scatter::Base::kReduced : scatter::Base::kKeptIfEmpty;
  problem.alpha = checked_constant(how.alpha, self.scalar_type());
  problem.deterministic |= how.always_deterministic;
  // It is for the copy to judge an overlap. A kernel copies only the rows that can be named.
  if (self.strides() == out.strides() && !self.is_alias_of(out) &&
      problem.rows * problem.columns.count() == out.numel())
    problem.initial = self.const_data_ptr();
  if (!how.may_sort && kernel_for(problem, current_device()) == scatter::Segmented::kName)
    return false;
  run("index_add", problem, [&] {
    if (!out.is_same(self)) out.copy_(self);
  });
  return true;
}

}  // namespace fastpw::ops
