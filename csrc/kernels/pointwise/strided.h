// One thread of the kernel for any strides and, when Converting, any dtypes.
//
// Each operand moves in the widest form that its address allows. The branches are nearly always
// uniform across a warp, so one kernel serves every layout.
#pragma once

#include "kernels/common/indexer.h"
#include "kernels/pointwise/fetched.h"
#include "kernels/pointwise/functor.h"
#include "kernels/pointwise/schedule.h"
#include "kernels/pointwise/short_rows.h"

namespace fastpw::pointwise {

// Stores a thread's neighbouring packs. If each lane's follow the last lane's, the warp trades them
// first so that every store fills whole sectors, which takes a third off a write-bound kernel.
template <typename T, typename P, int N>
FASTPW_HD void store_packed(T* to, const Array<P, N>& packs, [[maybe_unused]] bool warp_is_linear) {
  using Raw = Bits<sizeof(P)>;
  auto* out = reinterpret_cast<Raw*>(to);
#ifdef __CUDA_ARCH__
  if (warp_is_linear) {
    __shared__ Raw shared[kThreads * N];
    const int lane = threadIdx.x % kWarpSize;
    Raw* own = shared + (threadIdx.x * N);
    __syncwarp();
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) own[i] = bit_cast<Raw>(packs[i]);
    __syncwarp();
    FASTPW_UNROLL
    for (int i = 0; i < N; ++i) {
      const int at = (i * kWarpSize) + lane - (lane * N);
      out[at] = own[at];
    }
    return;
  }
#endif
  FASTPW_UNROLL
  for (int i = 0; i < N; ++i) out[i] = bit_cast<Raw>(packs[i]);
}

template <typename F, bool Converting>
class Strided {
  using T = typename F::Element;
  using Value = typename F::Value;
  static constexpr int kComponents = F::kComponents;
  static constexpr int kRun =
      run_length(Converting ? Kernel::kConverting : Kernel::kStrided, sizeof(T), kComponents);
  static constexpr int kRuns = runs_per_thread(F::kInputs, kComponents);

 public:
  Strided(const F& functor, const Problem& problem, const Schedule& schedule)
      : functor_(functor),
        indexer_(schedule.layout),
        count_(schedule.layout.count()),
        rows_(count_ / schedule.layout[0].size),
        short_rows_(schedule.layout[0].size),
        plane_(schedule.layout[0].size * schedule.layout[1].size),
        lead_(schedule.lead),
        linear_(schedule.linear),
        tiles_across_(schedule.tiles_across),
        tile_row_bits_(schedule.tile_row_bits),
        walk_(schedule.walk) {
    for (int k = 0; k < F::kOperands; ++k) {
      operands_[k] = problem.operands[k];
      bytes_[k] = size_of(operands_[k].dtype);
    }
  }

  FASTPW_HD void operator()(uint32_t block, uint32_t thread) const {
    Run runs[kRuns];
    Input inputs[kRuns][F::kInputs];
    FASTPW_UNROLL
    for (int r = 0; r < kRuns; ++r) {
      runs[r] = locate(block, (r * kThreads) + thread);
      if (runs[r].length <= 0) continue;
      static_for<F::kInputs>([&](auto i) { fetch<F::kOutputs + i>(runs[r], inputs[r][i]); });
    }
    FASTPW_UNROLL
    for (int r = 0; r < kRuns; ++r) {
      if (runs[r].length > 0) compute(runs[r], inputs[r]);
    }
  }

 private:
  struct Run {
    uint32_t first;
    int length;
    uint32_t regular;  // Bit k: the run is whole, and operand k has one stride along it.
    bool spans_rows;   // The run is whole, and stays within the two fastest dimensions.
    uint32_t column;
    Array<uint32_t, F::kOperands> offset;
  };

  struct Input {
    Fetched<kRun, Converting ? 8 : sizeof(T)> component[kComponents];
    Form form;
  };

  [[nodiscard]] FASTPW_HD Run locate(uint32_t block, uint32_t slot) const {
    const Divisor& width = indexer_.size[0];
    Run run;
    if (walk_ == Walk::kInterleaved) {
      run.first = (((block * kRuns) + (slot / kThreads)) * kThreads * kRun) + (slot % kThreads);
      run.length = ceil_div(static_cast<int>(count_ - run.first), kThreads);
      run.regular = 0;
      run.spans_rows = false;
      return run;
    }
    if (walk_ == Walk::kTiles) {
      // A warp takes 4 runs in each of 8 rows, which fills sectors in both directions.
      const uint32_t band = tiles_across_.divide(block);
      const uint32_t tile = block - (band * tiles_across_.value());
      const uint32_t row = (band << tile_row_bits_) + ((slot / 4) & ((1U << tile_row_bits_) - 1));
      const uint32_t column = kRun * ((tile * (kThreads * kRuns >> tile_row_bits_)) +
                                      ((slot / 4 >> tile_row_bits_) * 4) + (slot % 4));
      run.first = (row * width.value()) + column;
      run.length = row < rows_ ? lesser<int>(width.value() - column, kRun) : 0;
    } else {
      const int start = static_cast<int>((((block * kThreads * kRuns) + slot) * kRun) - lead_);
      run.first = greater(start, 0);
      run.length = lesser<int>(start + kRun, count_) - static_cast<int>(run.first);
    }
    run.offset = indexer_(run.first);
    run.column = width.modulo(run.first);
    const bool within_row = run.column + kRun <= width.value();
    run.spans_rows = !within_row && run.length == kRun && short_rows_.are_short() &&
                     (indexer_.last == 1 || plane_.modulo(run.first) + kRun <= plane_.value());
    run.regular = run.length < kRun ? 0 : (within_row ? ~0U : linear_);
    return run;
  }

  // Where each item of the run lies in operand K. Items past the end repeat the last one.
  template <int K>
  [[nodiscard]] FASTPW_HD Array<uint32_t, kRun> offsets(const Run& run) const {
    Array<uint32_t, kRun> result;
    const uint32_t step = indexer_.stride[0][K];
    if (run.regular >> K & 1) {
      FASTPW_UNROLL
      for (int j = 0; j < kRun; ++j) result[j] = run.offset[K] + (j * step);
      return result;
    }
    if (run.spans_rows) {
      FASTPW_UNROLL
      for (int j = 0; j < kRun; ++j)
        result[j] = run.offset[K] + short_rows_.distance(indexer_, K, run.column, j);
      return result;
    }
    const uint32_t hop = walk_ == Walk::kInterleaved ? kThreads : 1;
    FASTPW_UNROLL
    for (int j = 0; j < kRun; ++j) result[j] = run.first + (lesser(j, run.length - 1) * hop);
    if (linear_ >> K & 1) {
      FASTPW_UNROLL
      for (int j = 0; j < kRun; ++j) result[j] *= step;
    } else {
      result = indexer_.offsets_of(K, result);
    }
    return result;
  }

  template <int K>
  [[nodiscard]] FASTPW_HD Form form_of(const Run& run, int bytes) const {
    if ((run.regular >> K & 1) == 0) return Form::kSpread;
    const uint32_t step = indexer_.stride[0][K];
    if (step == 0) return Form::kSingle;
    const Operand& operand = operands_[K];
    const auto address = static_cast<uint32_t>(reinterpret_cast<uintptr_t>(operand.data));
    const uint32_t misalignment = lesser(kRun * bytes, kVectorBytes) - 1;
    if (((address + (run.offset[K] * bytes)) & misalignment) != 0) return Form::kSpread;
    if (kComponents > 1 && step == kComponents && operand.component_stride == 1) {
      return Form::kPacked;
    }
    const bool planes_align = kComponents == 1 || operand.component_stride % kRun == 0;
    return step == 1 && planes_align ? Form::kVector : Form::kSpread;
  }

  template <int K>
  [[nodiscard]] FASTPW_HD int bytes_of() const {
    return Converting ? bytes_[K] : sizeof(T);
  }

  // Calls `body` with an unsigned type of the size of operand K's elements.
  template <int K, typename Body>
  FASTPW_HD void visit_bits(Body&& body) const {
    if constexpr (!Converting) {
      body(Bits<sizeof(T)>{});
    } else if (bytes_of<K>() <= 2) {
      bytes_of<K>() == 2 ? body(uint16_t{}) : body(uint8_t{});
    } else {
      bytes_of<K>() == 4 ? body(uint32_t{}) : body(uint64_t{});
    }
  }

  template <int K>
  FASTPW_HD void fetch(const Run& run, Input& input) const {
    const Operand& operand = operands_[K];
    if (kComponents == 1 && !operand.data) {
      input.form = Form::kSingle;
      input.component[0].template set<sizeof(T)>(0, operand.constant.as<Bits<sizeof(T)>>());
      return;
    }
    input.form = form_of<K>(run, bytes_of<K>());
    if (input.form == Form::kSpread) {
      const auto at = offsets<K>(run);
      visit_bits<K>([&]<typename B>(B) {
        FASTPW_UNROLL
        for (int j = 0; j < kRun; ++j) {
          const B* item = static_cast<const B*>(operand.data) + at[j];
          FASTPW_UNROLL
          for (int c = 0; c < kComponents; ++c)
            input.component[c].template set<sizeof(B)>(j, item[c * operand.component_stride]);
        }
      });
      return;
    }
    const int64_t pitch = input.form == Form::kPacked ? kRun : operand.component_stride;
    visit_bits<K>([&]<typename B>(B) {
      FASTPW_UNROLL
      for (int c = 0; c < kComponents; ++c) {
        const B* data = static_cast<const B*>(operand.data) + run.offset[K] + (c * pitch);
        if (input.form == Form::kSingle) {
          input.component[c].template set<sizeof(B)>(0, *data);
        } else {
          input.component[c].template load_vector<sizeof(B)>(data);
        }
      }
    });
  }

  template <int K>
  [[nodiscard]] FASTPW_HD Array<Value, kRun> unpack(Input& input) const {
    Array<Value, kRun> values;
    if (kComponents > 1 && input.form == Form::kPacked) {
      FASTPW_UNROLL
      for (int e = 0; e < kRun * kComponents; ++e) {
        const auto bits = input.component[e / kRun].template from_vector<sizeof(T)>(e % kRun);
        F::component(values[e / kComponents], e % kComponents) = widen(bit_cast<T>(bits));
      }
      return values;
    }
    FASTPW_UNROLL
    for (int c = 0; c < kComponents; ++c) {
      auto& fetched = input.component[c];
      visit_bits<K>([&]<typename B>(B) { fetched.template spread<sizeof(B)>(input.form); });
      const auto read = [&]<typename S>(Type<S>) {
        FASTPW_UNROLL
        for (int j = 0; j < kRun; ++j) {
          const S stored = bit_cast<S>(fetched.template get<sizeof(S)>(j));
          F::component(values[j], c) = widen(convert<T>(stored));
        }
      };
      if constexpr (!Converting) {
        read(Type<T>{});
      } else if constexpr (kIsFloating<T>) {
        visit_number(operands_[K].dtype, read);
      } else {
        visit_integer(operands_[K].dtype, read);
      }
    }
    return values;
  }

  template <int K>
  FASTPW_HD void store(const Run& run, const Array<Value, kRun>& values) const {
    const Operand& operand = operands_[K];
    if (F::kOutputs > 1 && !operand.data) return;
    const Form form = form_of<K>(run, bytes_of<K>());
    Array<uint32_t, kRun> at;
    if (form == Form::kSpread) at = offsets<K>(run);
    const auto write = [&]<typename S>(Type<S>) {
      S* data = static_cast<S*>(operand.data);
      const auto stored = [&](int j, int c) {
        return convert<S>(convert<T>(F::component(values[j], c)));
      };
      if (form == Form::kSpread) {
        FASTPW_UNROLL
        for (int e = 0; e < kRun * kComponents; ++e) {
          const int j = e / kComponents;
          const int c = e % kComponents;
          if (j < run.length) data[at[j] + (c * operand.component_stride)] = stored(j, c);
        }
        return;
      }
      const bool packed = kComponents > 1 && form == Form::kPacked;
      Array<Pack<S, kRun>, kComponents> packs;
      FASTPW_UNROLL
      for (int e = 0; e < kRun * kComponents; ++e) {
        packs[e / kRun][e % kRun] =
            packed ? stored(e / kComponents, e % kComponents) : stored(e % kRun, e / kRun);
      }
      if constexpr (kComponents > 1) {
        const bool warp_is_linear = walk_ == Walk::kRuns && (linear_ >> K & 1) != 0 &&
                                    (run.first | (kWarpSize * kRun - 1)) < count_;
        if (packed) return store_packed(data + run.offset[K], packs, warp_is_linear);
      }
      FASTPW_UNROLL
      for (int c = 0; c < kComponents; ++c)
        store_pack(data + run.offset[K] + (c * operand.component_stride), packs[c]);
    };
    if constexpr (!Converting) {
      write(Type<T>{});
    } else if constexpr (kIsFloating<T>) {
      visit_floating(operand.dtype, write);
    } else {
      visit_number(operand.dtype, write);
    }
  }

  FASTPW_HD void compute(const Run& run, Input (&inputs)[F::kInputs]) const {
    Array<Array<Value, kRun>, F::kInputs> values;
    static_for<F::kInputs>([&](auto i) { values[i] = unpack<F::kOutputs + i>(inputs[i]); });
    const auto outputs = apply(functor_, values);
    static_for<F::kOutputs>([&](auto k) { store<k>(run, outputs[k]); });
  }

  F functor_;
  Indexer<F::kOperands> indexer_;
  Operand operands_[F::kOperands];
  int bytes_[F::kOperands];
  uint32_t count_;
  uint32_t rows_;
  ShortRows short_rows_;
  Divisor plane_;
  uint32_t lead_;
  uint32_t linear_;
  Divisor tiles_across_;
  int tile_row_bits_;
  Walk walk_;
};

}  // namespace fastpw::pointwise
