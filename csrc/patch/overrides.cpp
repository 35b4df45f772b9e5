#include "patch/overrides.h"

#include <algorithm>
#include <tuple>

namespace fastpw::patch {
namespace {

class StockKernel : public c10::OperatorKernel {
 public:
  explicit StockKernel(c10::SafeKernelFunction kernel) : kernel_(std::move(kernel)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    kernel_.callBoxed(op, keys, stack);
  }

 private:
  c10::SafeKernelFunction kernel_;
};

// Overriding a kernel warns, and here that is the point.
class Silence : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

// Indexed by Verdict.
constexpr std::array<const char*, kVerdicts> kReasons{
    "",
    "no kernel for this dtype or kind of tensor",
    "the index does not name whole rows",
    "stock is as fast on this call",
    "the output needs resizing, aliases an input or has other strides",
    "invalid arguments, or our kernel could not start",
};

std::mutex patch_mutex;

void set_patched(const std::vector<std::string>& groups) {
  const std::scoped_lock lock(patch_mutex);
  const auto is_wanted = [&](const Override* override) {
    return std::ranges::find(groups, override->group()) != groups.end();
  };
  // Other threads see every step, so overrides go in the reverse of the order that they came in.
  std::for_each(Override::all().rbegin(), Override::all().rend(), [&](Override* override) {
    if (!is_wanted(override)) override->remove();
  });
  std::vector<Override*> added;
  for (Override* override : Override::all()) {
    if (!is_wanted(override) || override->is_installed()) continue;
    override->save_stock();
    added.push_back(override);
  }
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  for (Override* override : added) override->install();
}

std::vector<std::string> list_groups() {
  std::vector<std::string> groups;
  for (const Override* override : Override::all()) groups.emplace_back(override->group());
  return groups;
}

// Spellings, reasons (empty for calls that were taken) and counts, side by side.
std::tuple<std::vector<std::string>, std::vector<std::string>, std::vector<int64_t>> read_counts(
    bool reset) {
  std::vector<std::string> spellings;
  std::vector<std::string> reasons;
  std::vector<int64_t> counts;
  for (Override* override : Override::all()) {
    for (int v = 0; v < kVerdicts; ++v) {
      std::atomic<int64_t>& counter = override->count(static_cast<Verdict>(v));
      const int64_t count = reset ? counter.exchange(0) : counter.load();
      if (count == 0) continue;
      spellings.push_back(override->spelling());
      reasons.emplace_back(kReasons.at(v));
      counts.push_back(count);
    }
  }
  return {spellings, reasons, counts};
}

TORCH_LIBRARY_FRAGMENT(fastpw, m) {
  m.def("_set_patched(str[] groups) -> ()", set_patched);
  m.def("_patch_groups() -> str[]", list_groups);
  m.def("_patch_counts(bool reset) -> (str[], str[], int[])", read_counts);
}

}  // namespace

Override::Override(const char* group, const char* name, const char* overload, c10::DispatchKey key,
                   torch::CppFunction (*make)())
    : group_(group),
      name_(name, overload),
      spelling_(c10::toString(name_)),
      key_(key),
      make_(make) {
  all().push_back(this);
}

std::vector<Override*>& Override::all() {
  static std::vector<Override*> overrides;
  return overrides;
}

void Override::save_stock() {
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
      name_.name.c_str(), name_.overload_name.c_str());
  // A saved kernel is never freed, because another thread may be in it. ATen's own stays valid, so
  // it is saved once; one that somebody else registered may have been replaced since.
  std::string registrations = op.dumpState();
  const Stock* saved = stock_.load();
  if (saved && saved->is_atens && saved->registrations == registrations) return;
  c10::SafeKernelFunction kernel = op.getComputedKernelForDispatchKey(key_);
  const bool is_atens = kernel.debug().find("aten/src/ATen") != std::string::npos;
  stock_ = new Stock{
      op, c10::BoxedKernel::makeFromFunctor(std::make_unique<StockKernel>(std::move(kernel))),
      std::move(registrations), is_atens};
}

void Override::install() {
  library_ =
      std::make_unique<torch::Library>(torch::Library::IMPL, "aten", key_, __FILE__, __LINE__);
  library_->impl(spelling_.c_str(), make_());
}

}  // namespace fastpw::patch
