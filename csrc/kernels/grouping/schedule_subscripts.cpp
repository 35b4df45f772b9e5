#include <algorithm>
#include <numeric>
#include <utility>

#include "kernels/grouping/subscripts.h"

namespace fastpw::indexed {
namespace {

constexpr int kDense = Subscripts::kDense;
constexpr int kIndexed = Subscripts::kIndexed;
using Dims = Layout<kIndexed + 1>;

// A dimension along which an index changes, or along which several elements go to one place.
bool has_entries(const Dim<kIndexed + 1>& dim) {
  return dim.stride[kIndexed] == 0 ||
         std::any_of(dim.stride.begin(), dim.stride.begin() + kMaxIndices,
                     [](int64_t stride) { return stride != 0; });
}

// The entries and the columns. Columns that lie among the entries in the dense tensor become
// entries too, which keeps those evenly spaced.
std::pair<Dims, Dims> split(Dims layout) {
  layout.sort_by([](const auto& dim) { return dim.stride[kDense]; });
  int end = layout.rank();
  while (end > 0 && !has_entries(layout[end - 1])) --end;
  std::pair<Dims, Dims> parts;
  for (int d = 0; d < layout.rank(); ++d) {
    const bool is_among = parts.first[0].stride[kDense] != 0 && d < end;
    (has_entries(layout[d]) || is_among ? parts.first : parts.second).append(layout[d]);
  }
  parts.first.coalesce();
  return parts;
}

// The indexed tensor's offsets as rows of one stride. Sets Rows::rows, and returns that stride.
int64_t number_rows(const Subscripts& subscripts, const Dims& entries, Addressing& addressing,
                    Rows& rows) {
  Layout<1> digits;
  for (const auto& dim : entries.dims()) digits.append({dim.size, {dim.stride[kIndexed]}});
  for (int k = 0; k < subscripts.count; ++k)
    digits.append({subscripts.indices.at(k).limit, {subscripts.strides.at(k)}});
  int64_t unit = 0;
  for (const auto& digit : digits.dims()) unit = std::gcd(unit, digit.stride[0]);
  const int64_t divisor = std::max<int64_t>(unit, 1);
  rows.rows = ((digits.span(0) - 1) / divisor) + 1;
  addressing.window_rows = rows.rows;
  addressing.has_gaps = rows.rows != digits.footprint(0);

  Layout<kMaxIndices + 1> places;
  for (const auto& dim : entries.dims()) {
    Dim<kMaxIndices + 1> place{dim.size, {}};
    std::copy_n(dim.stride.begin(), kMaxIndices, place.stride.begin());
    place.stride[Addressing::kCoordinates] = dim.stride[kIndexed] / divisor;
    places.append(place);
  }
  addressing.places = Indexer<kMaxIndices + 1>(places);
  for (int k = 0; k < subscripts.count; ++k) {
    addressing.indices[k] = subscripts.indices.at(k);
    addressing.multipliers[k] = subscripts.strides.at(k) / divisor;
  }
  const bool is_plain = subscripts.count == 1 && entries.rank() <= 1 &&
                        entries[0].stride[kIndexed] == 0 &&
                        rows.rows == subscripts.indices[0].limit;
  addressing.joined = is_plain ? 0 : subscripts.count;
  addressing.indices[0].stride = entries[0].stride[0];
  return unit;
}

}  // namespace

std::optional<Addressing> arrange_as_rows(const Subscripts& subscripts, int indexed, Rows& rows) {
  const auto [entries, columns] = split(subscripts.layout);
  if (!entries.is_linear(kDense) || entries.rank() > kLaunchRank) return std::nullopt;
  const int dense = kOut + kSource - indexed;
  Addressing addressing;
  rows.entries = entries.count();
  rows.row_stride.at(indexed) = number_rows(subscripts, entries, addressing, rows);
  rows.row_stride.at(dense) = entries[0].stride[kDense];
  rows.columns = {};
  for (const auto& dim : columns.dims()) {
    Dim<3> column{dim.size, {}};
    column.stride.at(indexed) = dim.stride[kIndexed];
    column.stride.at(dense) = dim.stride[kDense];
    rows.columns.append(column);
  }
  rows.order_columns();

  int64_t largest = std::max(rows.rows, rows.entries);
  for (int k = 0; k < subscripts.count; ++k) largest = std::max(largest, entries.span(k));
  return addressing.joined == 0 || largest <= kLaunchCount ? std::optional(addressing)
                                                           : std::nullopt;
}

}  // namespace fastpw::indexed
