// Decides on the tiles of the staged kernel, and how its threads share one.
#include <algorithm>
#include <bit>

#include "kernels/contract/schedule.h"
#include "kernels/tuning/tuning.h"

namespace fastpw::contract {
namespace {

// Lanes that share an output: enough to occupy the block, and to spread rows over the banks.
uint32_t staged_sum_lanes(const Staged& staged, int64_t element_bytes, const Tuning& tuning) {
  int64_t wanted = std::bit_floor<uint64_t>(
      std::max<int64_t>(kThreads / (staged.items * staged.inner.count()), 1));
  for (const int f : {kA, kB}) {
    const int64_t row_bytes =
        (staged.inner.rank() > 0 ? staged.inner[0] : staged.tiled).stride[f] * element_bytes;
    if (staged.summed.stride[f] == 1)
      wanted = std::max(wanted, (row_bytes & -row_bytes) / tuning.staged_conflict_bytes);
  }
  const int64_t useful = std::bit_floor<uint64_t>(std::max<int64_t>(staged.summed.size / 4, 1));
  return std::min<int64_t>({wanted, useful, kWarpSize});
}

// Packs a tile of factor `f` without its gaps, in the order of its strides.
Layout<2> pack_tile(Staged& staged, int f) {
  struct Axis {
    int64_t size;
    int64_t* stride;
  };
  std::array<Axis, kLaunchRank + 1> axes{{{staged.items, &staged.tiled.stride.at(f)},
                                          {staged.summed.size, &staged.summed.stride.at(f)}}};
  auto* end = axes.begin() + 2;
  for (auto& dim : staged.inner.dims()) *end++ = {dim.size, &dim.stride.at(f)};
  std::sort(axes.begin(), end, [](const Axis& a, const Axis& b) { return *a.stride < *b.stride; });
  Layout<2> elements;
  for (const Axis& axis : std::span(axes.begin(), end)) {
    if (*axis.stride == 0) continue;
    const int64_t packed = elements.count();
    elements.append({axis.size, {*axis.stride, axis.stride == &staged.tiled.stride.at(f) ? 1 : 0}});
    *axis.stride = packed;
  }
  return elements;
}

// Whether both factors are the same memory in every tile, as in a norm or in `x @ x.mT`.
bool are_twins(const Problem& problem, const Staged& staged) {
  return problem.factors[kA].data == problem.factors[kB].data &&
         staged.item_stride[kA] == staged.item_stride[kB] &&
         staged.item_span[kA] == staged.item_span[kB] &&
         std::ranges::all_of(staged.outer.dims(),
                             [](const auto& dim) { return dim.stride[kA] == dim.stride[kB]; });
}

void share_among_threads(Staged& staged, int64_t element_bytes, const Tuning& tuning) {
  staged.sum_lanes = staged_sum_lanes(staged, element_bytes, tuning);
  staged.items_per_round = std::max<int64_t>(kThreads / staged.sum_lanes / staged.inner.count(), 1);
  if (staged.summed.size > kMaxUnrolledDepth && staged.sum_lanes == 1 &&
      staged.items > 2 * staged.items_per_round) {
    for (const int f : {kA, kB}) {
      if (staged.item_stride.at(f) == 0) staged.shared = f;
    }
  }
}

// Whether a tile along a further dimension could be better. It would not keep together the items
// of a factor that is contiguous along this one.
bool is_worth_cutting(const Staged& staged, const Tuning& tuning) {
  return staged.inner.count() >= tuning.staged_good_item_outputs && staged.item_stride[kA] != 1 &&
         staged.item_stride[kB] != 1;
}

}  // namespace

std::optional<Staged> tile_along(const Problem& problem, int d, const TileLimits& limits,
                                 const Device& device) {
  const Tuning& tuning = *device.tuning;
  Staged staged{.outer = problem.outputs, .summed = problem.summed[0]};
  for (int i = 0; i < d; ++i) staged.inner.append(staged.outer.take(0));
  staged.tiled = staged.outer.take(0);
  // A few outputs that use the same rows of the larger factor join the tile.
  const int large = staged.tiled.stride[kA] >= staged.tiled.stride[kB] ? kA : kB;
  if (d == 0 && staged.outer[0].stride.at(large) == 0 &&
      staged.outer[0].size <= tuning.staged_max_sharers)
    staged.inner.append(staged.outer.take(0));
  const int64_t bytes = size_of(problem.dtype);
  const int64_t inner = staged.inner.count();
  if (inner > limits.max_outputs || staged.inner.rank() + 2 > kLaunchRank) return std::nullopt;

  // Elements of shared memory for the first item, and for each further one.
  Offsets<kOut + 1> first{};
  Offsets<kOut + 1> further{};
  std::array<bool, kOut + 1> compact{false, false, true};
  for (const int f : {kA, kB}) {
    const int64_t wanted = staged.inner.footprint(f) * problem.summed.footprint(f);
    const int64_t stride = staged.item_stride.at(f) = staged.tiled.stride.at(f);
    const int64_t span = staged.item_span.at(f) = staged.inner.span(f) + problem.summed.span(f) - 1;
    if (span + (stride * staged.tiled.size) > kLaunchCount) return std::nullopt;
    compact.at(f) = std::max(span, stride) <= tuning.staged_max_waste * wanted;
    first.at(f) = compact.at(f) ? span : wanted;
    further.at(f) = compact.at(f) || stride == 0 ? stride : wanted;
  }
  staged.b_is_a = compact[kA] && compact[kB] && are_twins(problem, staged);
  if (staged.b_is_a) first[kB] = further[kB] = 0;
  if (limits.holds_outputs) first[kOut] = further[kOut] = inner;
  const int64_t room = (limits.bytes / bytes) - first[kA] - first[kB] - first[kOut];
  if (room < 0) return std::nullopt;

  const int64_t share = problem.outputs.count() / (4LL * device.multiprocessors);
  const int64_t outputs = std::clamp(share, limits.min_outputs, limits.max_outputs);
  const int64_t per_item = std::max<int64_t>(further[kA] + further[kB] + further[kOut], 1);
  int64_t items = std::min(ceil_div(outputs, inner), 1 + (room / per_item));
  items = ceil_div(staged.tiled.size, ceil_div(staged.tiled.size, items));
  if (items > limits.item_multiple && items < staged.tiled.size)
    items -= items % limits.item_multiple;
  staged.items = items;

  int64_t moved = limits.holds_outputs ? 0 : items * inner * bytes;
  for (const int k : {kA, kB, kOut}) {
    const int64_t held = (first.at(k) + ((items - 1) * further.at(k))) * bytes;
    // A vector more, because a copy keeps the operand's own alignment.
    staged.shared_bytes.at(k) = held == 0 ? 0 : round_up(held, kVectorBytes) + kVectorBytes;
    moved += held;
    if (compact.at(k)) continue;
    if (items * inner * staged.summed.size * bytes / held < limits.min_uses) return std::nullopt;
    staged.scattered.at(k) = pack_tile(staged, k);
  }
  return moved >= tuning.staged_min_tile_bytes ? std::optional(staged) : std::nullopt;
}

std::optional<Staged> schedule_staged(const Problem& problem, int64_t min_uses,
                                      const Device& device) {
  const Tuning& tuning = *device.tuning;
  const TileLimits limits{tuning.staged_tile_bytes, kThreads, tuning.staged_max_outputs, min_uses};
  std::optional<Staged> best;
  for (int d = problem.outputs.rank() - 1; d >= 0; --d) {
    const auto staged = tile_along(problem, d, limits, device);
    if (staged && (!best || staged->items * staged->inner.count() >= int64_t{2} * kThreads))
      best = staged;
    if (best && !is_worth_cutting(*best, tuning)) break;
  }
  if (best) share_among_threads(*best, size_of(problem.dtype), tuning);
  return best;
}

}  // namespace fastpw::contract
