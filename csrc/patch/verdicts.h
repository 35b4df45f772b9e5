// What can become of a patched call.
#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "ops/support/launch.h"

namespace fastpw::patch {

using at::Scalar;
using at::Tensor;

// The call was taken, or the reason why stock got it.
enum class Verdict : uint8_t {
  kTaken,
  kSmall,
  kRegular,
  kLargeMatrices,
  kTensorKind,
  kTooManyIndices,
  kIndexKind,
  kUnevenOrHuge,
  kReduction,
  kNotWorthSorting,
  kVariant,
  kNoRows,
  kOutput,
  kInsideStockOp,
  kOutOfMemory,
  kGpuNotCovered,
  kInvalid,
  // Not counted: the call comes by again, below autograd or as the ops that it is made of.
  kPassedDown,
};

// By Verdict, for fastpw.stats().
inline constexpr std::array kReasons{
    "",
    "the call is too small to gain",
    "stock's kernel suits this shape and layout",
    "the matrices are too large for our kernels to win",
    "no kernel for this dtype or kind of tensor",
    "no kernel for more than four indices",
    "the index is not an int32, int64 or bool tensor on the same device",
    "the values are not evenly spaced, or 32 bits cannot count the rows",
    "no kernel for this reduction",
    "the rows are too few or too narrow to be worth sorting",
    "no kernel for this variant of the op",
    "the tensor has no dimensions, or the result is empty",
    "the output needs resizing, aliases an input or has other strides",
    "the call is a step of an op that was left to stock",
    "out of memory for our result or workspace",
    "this build does not cover the GPU",
    "invalid arguments",
};
static_assert(kReasons.size() == static_cast<size_t>(Verdict::kPassedDown));

// A value, or the reason for declining.
template <typename T>
struct Found {
  Found(T found) : value(std::move(found)) {}
  Found(Verdict why) : verdict(why) {}

  explicit operator bool() const { return verdict == Verdict::kTaken; }

  T value{};
  Verdict verdict = Verdict::kTaken;
};

using Outcome = Found<Tensor>;

}  // namespace fastpw::patch
