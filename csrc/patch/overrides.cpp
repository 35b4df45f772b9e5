#include "patch/overrides.h"

#include <algorithm>
#include <mutex>
#include <tuple>

namespace fastpw::patch {
namespace {

// Overriding a kernel warns, and here that is the point.
class Silence : public c10::WarningHandler {
  void process(const c10::Warning& /*warning*/) override {}
};

std::mutex patch_mutex;

void set_patched(const std::vector<std::string>& groups) {
  const std::scoped_lock lock(patch_mutex);
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard guard(&silence);
  for (Override* override : Override::all()) {
    const bool is_wanted = std::ranges::find(groups, override->group()) != groups.end();
    is_wanted ? override->activate() : override->deactivate();
  }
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
    for (size_t v = 0; v < kReasons.size(); ++v) {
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

Override::Override(const char* group, const char* name, const char* overload, Placement placement,
                   torch::CppFunction (*make)())
    : placement_(placement),
      group_(group),
      name_(name, overload),
      spelling_(c10::toString(name_)),
      make_(make) {
  all().push_back(this);
}

std::vector<Override*>& Override::all() {
  static std::vector<Override*> overrides;
  return overrides;
}

void Override::activate() {
  if (!library_) {
    find_stock();
    auto library = std::make_unique<torch::Library>(torch::Library::IMPL, "aten", placement_.key,
                                                    __FILE__, __LINE__);
    library->impl(spelling_.c_str(), make_());
    library_ = std::move(library);
  }
  is_active_ = true;
}

void Override::deactivate() {
  is_active_ = false;
  // A kernel that somebody falls back on stays, and passes every call on.
  if (library_ && !kernels().is_ours_held()) library_.reset();
}

Verdict Override::attempt(c10::function_ref<Verdict()> take) {
  const int64_t launches = launches_begun;
  Verdict verdict = Verdict::kInsideStockOp;
  try {
    if (StockScope::depth == 0) verdict = take();
  } catch (const c10::AcceleratorError&) {
    throw;  // CUDA reports an error once, so stock would not find it again.
  } catch (const c10::OutOfMemoryError&) {
    if (launches_begun != launches) throw;
    verdict = Verdict::kOutOfMemory;
  } catch (const std::exception&) {
    if (launches_begun != launches) throw;
    verdict = ops::is_current_device_covered() ? Verdict::kInvalid : Verdict::kGpuNotCovered;
  }
  note(verdict);
  return verdict;
}

ops::KernelStack Override::kernels() const {
  return {c10::Dispatcher::singleton().findSchemaOrThrow(name_.name.c_str(),
                                                         name_.overload_name.c_str()),
          placement_.key, __FILE__};
}

const ops::HeldKernel* Override::find_stock() {
  return stock_ = kernels().hold_next(stock_);
}

}  // namespace fastpw::patch
