#include "kernels/rows.h"

#include <bit>
#include <cmath>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {
namespace {

// The scale that takes the largest magnitude to `largest`. Magnitudes order as their bits do, and
// that way NaN counts as the largest.
template <typename T>
HWY_INLINE float symmetric_scale(const T* values, int64_t count, float largest) {
  Ints most = hn::Zero(kInts);
  for_each_vector(count, [&](int64_t i, auto... rest) HWY_ATTR {
    most = hn::Max(most, hn::BitCast(kInts, hn::Abs(load_floats(values + i, rest...))));
  });
  const auto magnitude = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, most)));
  return std::isfinite(magnitude) ? magnitude / largest : std::numeric_limits<float>::quiet_NaN();
}

// int4 has few levels, so the largest magnitude gets the one at -8, by a scale that may be
// negative. The other side then has to fit 7.
template <typename T>
HWY_INLINE float int4_scale(const T* values, int64_t count) {
  Floats most = hn::Zero(kFloats);
  Floats least = most;
  Floats zero_if_finite = most;
  for_each_vector(count, [&](int64_t i, auto... rest) HWY_ATTR {
    const Floats some = load_floats(values + i, rest...);
    most = hn::Max(most, some);
    least = hn::Min(least, some);
    zero_if_finite = hn::MulAdd(some, hn::Zero(kFloats), zero_if_finite);
  });
  if (!hn::AllTrue(kFloats, zero_if_finite == hn::Zero(kFloats))) {
    return std::numeric_limits<float>::quiet_NaN();
  }
  const float above = hn::GetLane(hn::MaxOfLanes(kFloats, most));
  const float below = -hn::GetLane(hn::MinOfLanes(kFloats, least));
  const float size = std::max(std::max(above, below) / 8, std::min(above, below) / 7);
  return std::copysign(size, below - above);
}

// Returns the sum of the results, if they are integers.
template <typename T, typename Quantised>
HWY_INLINE int32_t divide_and_round(const T* values, int64_t count, float scale, float least,
                                    float largest, Quantised* quantised) {
  if (!(std::abs(scale) > 0)) {
    std::memset(static_cast<void*>(quantised), 0, count);
    return 0;
  }
  Ints sums = hn::Zero(kInts);
  for_each_vector(count, [&](int64_t i, auto... rest) HWY_ATTR {
    const Floats ratio = load_floats(values + i, rest...) / hn::Set(kFloats, scale);
    const Floats clipped =
        hn::Min(hn::Max(ratio, hn::Set(kFloats, least)), hn::Set(kFloats, largest));
    store_floats(clipped, quantised + i, rest...);
    sums = sums + round_to_ints(clipped);
  });
  return hn::GetLane(hn::SumOfLanes(kInts, sums));
}

template <typename T>
HWY_INLINE float sum_of(const T* values, int64_t count) {
  Floats sums = hn::Zero(kFloats);
  for_each_vector(count, [&](int64_t i, auto... rest)
                             HWY_ATTR { sums = sums + load_floats(values + i, rest...); });
  return hn::GetLane(hn::SumOfLanes(kFloats, sums));
}

HWY_INLINE int32_t sum_of_bytes(const int8_t* bytes, int64_t count) {
  Ints sums = hn::Zero(kInts);
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    sums = sums + hn::PromoteTo(kInts, load_narrow<int8_t>(bytes + i));
  }
  int32_t sum = hn::GetLane(hn::SumOfLanes(kInts, sums));
  for (; i < count; ++i) sum += bytes[i];
  return sum;
}

// The bytes may be the second half of the pairs.
HWY_INLINE void widen_to_pairs(const int8_t* bytes, int64_t count, std::byte* pairs) {
  int64_t i = 0;
#if PLAIT_TARGET_IS_X86
  const hn::Full128<int8_t> tag;
  const hn::Rebind<int16_t, decltype(tag)> wide;
  alignas(16) static constexpr int8_t kOrder[] = {0, 2,  1, 3,  4,  6,  5,  7,
                                                  8, 10, 9, 11, 12, 14, 13, 15};
  for (; i + 16 <= count; i += 16) {
    const auto ordered = hn::TableLookupBytes(hn::LoadU(tag, bytes + i), hn::Load(tag, kOrder));
    hn::StoreU(hn::PromoteTo(wide, ordered), wide, reinterpret_cast<int16_t*>(pairs) + i);
  }
#endif
  for (; i < count; i += 4) {
    const int16_t four[] = {bytes[i], bytes[i + 2], bytes[i + 1], bytes[i + 3]};
    std::memcpy(pairs + 2 * i, four, sizeof(four));
  }
}

template <typename T>
HWY_INLINE void pack_floats(const T* values, int64_t count, int64_t padded, float factor,
                            float* packed) {
  for_each_vector(count, [&](int64_t i, auto... rest) HWY_ATTR {
    store_floats(load_floats(values + i, rest...) * hn::Set(kFloats, factor), packed + i, rest...);
  });
  if (padded > count) std::fill(packed + count, packed + padded, 0.0F);
}

HWY_INLINE void order_by_nibble(float* values, int64_t count) {
  for (int64_t first = 0; first < count; first += 8) {
    float* at = values + first;
    const float eight[] = {at[0], at[4], at[1], at[5], at[2], at[6], at[3], at[7]};
    std::memcpy(at, eight, sizeof(eight));
  }
}

// Returns the sum of the integers.
template <typename T>
HWY_INLINE int32_t pack_integers(const T* values, int64_t count, int64_t padded, float scale,
                                 RowForm form, std::byte* packed) {
  auto* bytes = reinterpret_cast<int8_t*>(packed) + (form == RowForm::byte_pairs ? padded : 0);
  int32_t sum = 0;
  if constexpr (std::is_same_v<T, int8_t>) {
    std::copy_n(values, count, bytes);
    sum = sum_of_bytes(values, count);
  } else {
    sum = divide_and_round(values, count, scale, -127, 127, bytes);
  }
  if (padded > count) std::fill(bytes + count, bytes + padded, 0);

  if (form == RowForm::byte_pairs) widen_to_pairs(bytes, padded, packed);
  return sum;
}

// The arguments are copies, which no store can alias.
template <bool kToIntegers, typename T>
[[gnu::flatten, gnu::noinline]] void pack_row(const TileKernel& kernel, const WeightFormat format,
                                              const Segments segments, const T* x,
                                              const PackedRows packed, int64_t row) {
  constexpr bool kQuantises = kToIntegers && !std::is_same_v<T, int8_t>;
  const bool is_grouped = format.group_size != 0;
  const RowForm form = kernel.row_form;
  const int32_t weight_bias = kernel.weight_bias;
  const auto terms_of = [&](int64_t segment) -> RowTerms& {
    return packed.terms[segment * packed.terms_stride + row];
  };
  RowTerms whole;
  if (kQuantises && !is_grouped) whole.scale = symmetric_scale(x, segments.total_depth, 127);
  // A pass of its own, so that no group's divisions wait for its scale.
  for (int64_t segment = 0; kQuantises && is_grouped && segment < segments.count; ++segment) {
    const Range range = segments.range(segment);
    __builtin_prefetch(x + range.begin + kKiB / sizeof(T));
    terms_of(segment).scale = symmetric_scale(x + range.begin, range.size(), 127);
  }
  std::byte* block = packed.data + row * packed.row_stride;
  for (int64_t segment = 0, within = 0; segment < segments.count; ++segment, ++within) {
    if (within == packed.block_segments) {
      within = 0;
      block += packed.block_stride;
    }
    std::byte* place = block + within * packed.segment_stride;
    const Range range = segments.range(segment);
    const T* values = x + range.begin;
    const int64_t lines = segment + 1 == segments.count ? segments.last_lines : segments.lines;
    const int64_t padded = lines << log2_line_depth(format.kind);
    RowTerms terms{.scale = kQuantises && is_grouped ? terms_of(segment).scale : whole.scale};
    if constexpr (kToIntegers) {
      const int32_t sum = pack_integers(values, range.size(), padded, terms.scale, form, place);
      terms.start = -weight_bias * sum;
      terms.sum = static_cast<float>(sum);
    } else {
      auto* floats = reinterpret_cast<float*>(place);
      pack_floats(values, range.size(), padded, kernel.x_factor, floats);
      if (form == RowForm::floats_by_nibble) order_by_nibble(floats, padded);
      if (format.has_offsets) terms.sum = sum_of(values, range.size());
    }
    whole.sum += terms.sum;
    if (packed.terms != nullptr) terms_of(segment) = terms;
  }
  if (packed.terms != nullptr) terms_of(segments.count) = whole;
}

// The sum of two int32 may need 33 bits.
HWY_INLINE Floats add_as_floats(Ints a, Ints b) {
  const Ints wrapped = hn::BitCast(kInts, hn::BitCast(kWords, a) + hn::BitCast(kWords, b));
  const auto overflows = hn::RebindMask(kFloats, ((a ^ wrapped) & (b ^ wrapped)) < hn::Zero(kInts));
  return hn::IfThenElse(overflows, hn::ConvertTo(kFloats, a) + hn::ConvertTo(kFloats, b),
                        hn::ConvertTo(kFloats, wrapped));
}

}  // namespace

void pack_each_row(const TileKernel& kernel, const WeightFormat& format, const Segments& segments,
                   const void* x, DType dtype, int64_t stride, int64_t count,
                   const PackedRows& packed, int64_t first_row) {
  const auto pack_all = [&]<typename T>(T) HWY_ATTR {
    for (int64_t row = 0; row < count; ++row) {
      const T* values = static_cast<const T*>(x) + row * stride;
      constexpr bool kIsInteger = std::is_same_v<T, int8_t>;
      const auto pack = is_integer(kernel.row_form) ? pack_row<true, T> : pack_row<kIsInteger, T>;
      pack(kernel, format, segments, values, packed, first_row + row);
    }
  };
  if (dtype == DType::int8) return pack_all(int8_t{});
  with_float_type(dtype, pack_all);
}

void scale_each_total(const SumTile& tile, bool are_integers, const Weights& weights,
                      int64_t expert, const int32_t* integer_bias, const RowTerms* whole_rows) {
  for (int64_t first = 0; first < tile.columns; first += kPanelColumns) {
    const int64_t panel = (tile.first_column + first) / kPanelColumns;
    int32_t bias[kPanelColumns] = {};
    if (integer_bias != nullptr) {
      const Range rows = weights.rows_of_panel(panel);
      std::copy(integer_bias + rows.begin, integer_bias + rows.end, bias);
    }
    for (int column = 0; column < kPanelColumns; column += kLanes) {
      const int64_t index = (expert * weights.panels() + panel) * kPanelColumns + column;
      const Floats scales = weights.column_scales != nullptr
                                ? load_floats(weights.column_scales + index)
                                : hn::Set(kFloats, 1.0F);
      for (int64_t row = 0; row < tile.rows; ++row) {
        float* place = tile.sums + row * tile.stride + first + column;
        Floats sums = load_floats(place);
        if (are_integers) {
          sums = add_as_floats(hn::BitCast(kInts, sums), hn::LoadU(kInts, bias + column));
        }
        if (weights.column_offsets != nullptr) {
          sums = hn::MulAdd(load_floats(weights.column_offsets + index),
                            hn::Set(kFloats, whole_rows[row].sum), sums);
        }
        store_floats(sums * scales * hn::Set(kFloats, whole_rows[row].scale), place);
      }
    }
  }
}

[[gnu::flatten]] void quantise_groups(const void* row, DType dtype, int64_t count, int64_t group,
                                      WeightKind kind, bool short_scales, std::byte* quantised,
                                      float* scales) {
  const float largest = kind == WeightKind::int8 ? 127 : kind == WeightKind::int4 ? 7 : 448;
  const float least = kind == WeightKind::int4 ? -8 : -largest;
  with_float_type(dtype, [&]<typename T>(T) HWY_ATTR {
    const T* values = static_cast<const T*>(row);
    // Two passes, so that no group's divisions wait for its scale.
    for (int64_t first = 0, i = 0; first < count; first += group, ++i) {
      const int64_t size = HWY_MIN(group, count - first);
      scales[i] = kind == WeightKind::int4 ? int4_scale(values + first, size)
                                           : symmetric_scale(values + first, size, largest);
      if (short_scales && !std::isnan(scales[i])) {
        // Rounded away from zero, so that no value is clipped.
        scales[i] = std::bit_cast<float>((std::bit_cast<uint32_t>(scales[i]) + 0xFFFF) & ~0xFFFFU);
      }
    }
    for (int64_t first = 0, i = 0; first < count; first += group, ++i) {
      const int64_t size = HWY_MIN(group, count - first);
      if (kind == WeightKind::fp8) {
        auto* to = reinterpret_cast<Float8E4M3*>(quantised + first);
        divide_and_round(values + first, size, scales[i], least, largest, to);
      } else {
        auto* to = reinterpret_cast<int8_t*>(quantised + first);
        divide_and_round(values + first, size, scales[i], least, largest, to);
      }
    }
  });
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(pack_each_row);
HWY_EXPORT(scale_each_total);
HWY_EXPORT(quantise_groups);

void pack_rows(const TileKernel& kernel, const WeightFormat& format, const Segments& segments,
               const void* x, DType dtype, int64_t stride, int64_t count, const PackedRows& packed,
               int64_t first_row) {
  const auto run = HWY_DYNAMIC_DISPATCH(pack_each_row);
  run(kernel, format, segments, x, dtype, stride, count, packed, first_row);
}

void scale_totals(const SumTile& tile, bool are_integers, const Weights& weights, int64_t expert,
                  const int32_t* integer_bias, const RowTerms* whole_rows) {
  const auto run = HWY_DYNAMIC_DISPATCH(scale_each_total);
  run(tile, are_integers, weights, expert, integer_bias, whole_rows);
}

void quantise_row(const void* row, DType dtype, int64_t count, int64_t group, WeightKind kind,
                  bool short_scales, std::byte* quantised, float* scales) {
  const auto run = HWY_DYNAMIC_DISPATCH(quantise_groups);
  run(row, dtype, count, group, kind, short_scales, quantised, scales);
}

}  // namespace plait::kernels
#endif
