// The thresholds, as fields.
#pragma once

#include <cstdint>
#include <type_traits>

namespace fastpw {

struct Tuning {
// NOLINTNEXTLINE(bugprone-macro-parentheses): `name` is being declared.
#define FASTPW_THRESHOLD(name, value) std::common_type_t<decltype(value), int64_t> name = (value);
#include "kernels/tuning/thresholds.inc"
#undef FASTPW_THRESHOLD
};

// Calls `visit(name, threshold)` for each of them.
void for_each_threshold(auto& tuning, auto&& visit) {
#define FASTPW_THRESHOLD(name, value) visit(#name, tuning.name);
#include "kernels/tuning/thresholds.inc"
#undef FASTPW_THRESHOLD
}

}  // namespace fastpw
