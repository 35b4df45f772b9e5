// Puts a function that may decline each call on top of one of ATen's kernels.
//
// An override only ever goes on a dispatch key at which ATen has a kernel already. Tracers decide
// by which keys have kernels, and cache that, so to them a patched op is the same as a stock one.
#pragma once

#include <torch/library.h>

#include <array>
#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "ops/support/routing.h"
#include "ops/support/torch_private/dispatcher.h"
#include "patch/verdicts.h"

namespace fastpw::patch {

namespace aten = ops::aten;

struct Placement {
  c10::DispatchKey key = c10::DispatchKey::CUDA;
  // For an op whose stock kernel combines its own results with those of ops that we take. While
  // that kernel runs, they are stock's too.
  bool is_all_or_nothing = false;
};

// These live as long as the process, so that a call on another thread can finish while the patch is
// being undone.
class Override {
 public:
  Override(const char* group, const char* name, const char* overload, Placement placement,
           torch::CppFunction (*make)());

  static std::vector<Override*>& all();

  void activate();
  void deactivate();

  [[nodiscard]] bool is_active() const { return is_active_.load(std::memory_order_relaxed); }
  [[nodiscard]] const char* group() const { return group_; }
  [[nodiscard]] const std::string& spelling() const { return spelling_; }
  std::atomic<int64_t>& count(Verdict verdict) { return counts_.at(static_cast<size_t>(verdict)); }

  void note(Verdict verdict) {
    if (verdict != Verdict::kPassedDown) count(verdict).fetch_add(1, std::memory_order_relaxed);
  }

  // `take()`, unless it raises before its first launch. Then stock can start afresh, and raise its
  // own error. After a launch an input may have changed, so the error is the caller's.
  Verdict attempt(c10::function_ref<Verdict()> take);

  template <typename Result, typename... Args>
  Result call_stock(c10::DispatchKeySet keys, Args... args) {
    const ops::HeldKernel* stock = stock_.load(std::memory_order_acquire);
    if (!stock->is_registered()) stock = find_stock();
    std::optional<StockScope> scope;
    if (placement_.is_all_or_nothing) scope.emplace();
    return stock->function.call<Result, Args...>(stock->op, keys, args...);
  }

 private:
  // While one lasts, this thread's calls all go to stock.
  struct StockScope {
    StockScope() { ++depth; }
    StockScope(const StockScope&) = delete;
    StockScope& operator=(const StockScope&) = delete;
    ~StockScope() { --depth; }

    static inline thread_local int depth = 0;
  };

  [[nodiscard]] ops::KernelStack kernels() const;
  const ops::HeldKernel* find_stock();

  // What every call reads comes first, in one cache line.
  alignas(64) std::atomic<bool> is_active_ = false;
  Placement placement_;
  std::atomic<const ops::HeldKernel*> stock_ = nullptr;
  std::array<std::atomic<int64_t>, kReasons.size()> counts_{};
  const char* group_;
  c10::OperatorName name_;
  std::string spelling_;
  torch::CppFunction (*make_)();
  std::unique_ptr<torch::Library> library_;
};

// A screen turns most calls of an everyday op away for next to nothing. It must not raise.
inline constexpr auto kNoScreen = [](const auto&...) { return Verdict::kTaken; };

template <typename AtenOp, auto* kTake, auto kScreen = kNoScreen,
          typename Schema = typename AtenOp::schema>
class Spelling;

// The kernel has no state of its own, because torch replaces kernels under running threads.
template <typename AtenOp, auto* kTake, auto kScreen, typename Result, typename... Args>
class Spelling<AtenOp, kTake, kScreen, Result(Args...)> {
 public:
  static void add(const char* group, Placement placement = {}) {
    override_ = new Override(group, AtenOp::name, AtenOp::overload_name, placement,
                             [] { return torch::CppFunction(TORCH_FN(call)); });
  }

 private:
  static Result call(c10::DispatchKeySet keys, Args... args) {
    // Some keys serve every device.
    if (keys.highestBackendKey() == c10::BackendComponent::CUDABit && override_->is_active()) {
      const Verdict verdict = kScreen(args...);
      if (verdict == Verdict::kTaken) return offer(keys, args...);
      override_->note(verdict);
    }
    return override_->call_stock<Result, Args...>(keys, args...);
  }

  [[gnu::noinline]] static Result offer(c10::DispatchKeySet keys, Args... args) {
    decltype(kTake(args...)) outcome = Verdict::kInvalid;
    if (override_->attempt([&] { return (outcome = kTake(args...)).verdict; }) != Verdict::kTaken)
      return override_->call_stock<Result, Args...>(keys, args...);
    if constexpr (std::is_reference_v<Result>) {
      return std::get<0>(std::tuple_cat(if_written(args)...));
    } else if constexpr (std::is_same_v<decltype(outcome.value), Result>) {
      return std::move(outcome.value);
    } else {
      return std::tuple_cat(if_written(args)...);
    }
  }

  // An op that writes to its arguments returns them.
  static std::tuple<Tensor&> if_written(Tensor& tensor) { return {tensor}; }
  static std::tuple<> if_written(const auto& /*argument*/) { return {}; }

  static inline Override* override_ = nullptr;
};

template <typename... Args>
bool have_kernels(const Args&... args) {
  return !ops::any_tensor(
      [](const Tensor& tensor) { return !ops::is_dense_real(tensor) || ops::has_names(tensor); },
      args...);
}

// The overloads of an op from `kRun(out, args...)`, which makes `out` if that is undefined.
template <auto* kRun>
struct Overloads;

template <typename Out, typename First, typename... Rest, Outcome (*kRun)(Out, First, Rest...)>
struct Overloads<kRun> {
  static Outcome run(const Tensor& out, First first, Rest... rest) {
    return have_kernels(out, first, rest...) ? kRun(out, first, rest...) : Verdict::kTensorKind;
  }
  static Outcome functional(First first, Rest... rest) { return run(Tensor(), first, rest...); }
  static Outcome with_out(First first, Rest... rest, Tensor& out) {
    return run(out, first, rest...);
  }
  static Outcome in_place(Tensor& self, Rest... rest) { return run(self, self, rest...); }
};

// Lets `kRun` take these ATen ops' calls below autograd while `group` is patched. Any may be void.
template <auto* kRun, typename Functional, typename WithOut = void, typename InPlace = void,
          auto kScreen = kNoScreen>
void spell(const char* group, Placement placement = {}) {
  using Of = Overloads<kRun>;
  if constexpr (!std::is_void_v<Functional>)
    Spelling<Functional, &Of::functional, kScreen>::add(group, placement);
  if constexpr (!std::is_void_v<WithOut>)
    Spelling<WithOut, &Of::with_out, kScreen>::add(group, placement);
  if constexpr (!std::is_void_v<InPlace>)
    Spelling<InPlace, &Of::in_place, kScreen>::add(group, placement);
}

}  // namespace fastpw::patch
