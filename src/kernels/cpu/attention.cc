#include "kernels/attention.h"

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/activations-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

void rotate(const void* head, const void* cos, const void* sin, void* out, DType dtype,
            int64_t width) {
  const int64_t half = width / 2;
  with_float_type(dtype, [&]<typename T>(T) HWY_ATTR {
    for_each_vector(half, [&](int64_t i, auto... rest) HWY_ATTR {
      const auto load = [&](const void* from, int64_t at) HWY_ATTR {
        return load_floats(static_cast<const T*>(from) + at, rest...);
      };
      const Floats first = load(head, i);
      const Floats second = load(head, half + i);
      store_floats(first * load(cos, i) - second * load(sin, i), static_cast<T*>(out) + i, rest...);
      store_floats(second * load(cos, half + i) + first * load(sin, half + i),
                   static_cast<T*>(out) + half + i, rest...);
    });
  });
}

// Returns each head's largest score.
template <typename T, int kHeads>
std::array<float, kHeads> score(const HeadTile& tile) {
  constexpr float kHidden = -std::numeric_limits<float>::infinity();
  const int64_t width = tile.width;
  const float* queries = tile.queries;
  std::array<float, kHeads> largest;
  largest.fill(kHidden);
  for (int64_t position = 0; position < tile.positions; ++position) {
    const T* key = static_cast<const T*>(tile.keys) + position * tile.key_stride;
    Floats sums[kHeads];
    PLAIT_UNROLL
    for (Floats& sum : sums) sum = hn::Zero(kFloats);
    for_each_vector(width, [&](int64_t i, auto... rest) HWY_ATTR {
      const Floats part = load_floats(key + i, rest...);
      PLAIT_UNROLL
      for (int head = 0; head < kHeads; ++head) {
        sums[head] = hn::MulAdd(part, load_floats(queries + head * width + i, rest...), sums[head]);
      }
    });
    const bool is_visible = tile.visible == nullptr || tile.visible[position];
    PLAIT_UNROLL
    for (int head = 0; head < kHeads; ++head) {
      const float product = hn::GetLane(hn::SumOfLanes(kFloats, sums[head])) * tile.scale;
      const float value = is_visible ? product : kHidden;
      tile.scores[head * tile.positions + position] = value;
      largest[head] = std::max(largest[head], value);
    }
  }
  return largest;
}

// Replaces each score by exp(score - largest), and returns their sum.
float exponentiate(float* scores, int64_t count, float largest) {
  Floats total = hn::Zero(kFloats);
  for_each_vector(count, [&](int64_t i, auto... rest) HWY_ATTR {
    const Floats shifted = load_floats(scores + i, rest...) - hn::Set(kFloats, largest);
    // A smaller weight would be subnormal, which some CPUs multiply a hundred times as slowly.
    const auto is_negligible = shifted < hn::Set(kFloats, -80.0F);
    store_floats(hn::IfThenZeroElse(is_negligible, exponential(shifted)), scores + i, rest...);
    total += load_floats(scores + i, rest...);
  });
  return hn::GetLane(hn::SumOfLanes(kFloats, total));
}

// kVectors vectors of each head's result, from `column` on.
template <typename T, int kHeads, int kVectors>
HWY_INLINE void mix_values(const HeadTile& tile, const float* totals, int64_t column,
                           auto... rest) {
  Floats sums[kHeads * kVectors];
  PLAIT_UNROLL
  for (Floats& sum : sums) sum = hn::Zero(kFloats);
  for (int64_t position = 0; position < tile.positions; ++position) {
    const T* value = static_cast<const T*>(tile.values) + position * tile.value_stride + column;
    PLAIT_UNROLL
    for (int i = 0; i < kHeads * kVectors; ++i) {
      const Floats weight = hn::Set(kFloats, tile.scores[i % kHeads * tile.positions + position]);
      sums[i] = hn::MulAdd(load_floats(value + i / kHeads * kLanes, rest...), weight, sums[i]);
    }
  }
  PLAIT_UNROLL
  for (int i = 0; i < kHeads * kVectors; ++i) {
    T* out = static_cast<T*>(tile.out) + i % kHeads * tile.width + column + i / kHeads * kLanes;
    store_floats(sums[i] / hn::Set(kFloats, totals[i % kHeads]), out, rest...);
  }
}

template <typename T, int kHeads>
void attend_heads(const HeadTile& tile) {
  const std::array<float, kHeads> largest = score<T, kHeads>(tile);
  float totals[kHeads];
  for (int head = 0; head < kHeads; ++head) {
    totals[head] = exponentiate(tile.scores + head * tile.positions, tile.positions, largest[head]);
  }
  // Two multiply-add units of latency 4 need about eight independent sums.
  constexpr int kVectors = kHeads <= 2 ? 4 : 2;
  int64_t column = 0;
  for (; column + kVectors * kLanes <= tile.width; column += kVectors * kLanes) {
    mix_values<T, kHeads, kVectors>(tile, totals, column);
  }
  for_each_vector(tile.width - column, [&](int64_t i, auto... rest) HWY_ATTR {
    mix_values<T, kHeads, 1>(tile, totals, column + i, rest...);
  });
}

void attend_tile(const HeadTile& tile) {
  with_float_type(tile.dtype, [&]<typename T>(T) HWY_ATTR {
    constexpr std::array<void (*)(const HeadTile&), kMaxHeadsOfTile> kByHeads{
        attend_heads<T, 1>, attend_heads<T, 2>, attend_heads<T, 3>, attend_heads<T, 4>};
    kByHeads[tile.heads - 1](tile);
  });
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(rotate);
HWY_EXPORT(attend_tile);

void rotate_head(const void* head, const void* cos, const void* sin, void* out, DType dtype,
                 int64_t width) {
  HWY_DYNAMIC_DISPATCH(rotate)(head, cos, sin, out, dtype, width);
}

void attend(const HeadTile& tile) { HWY_DYNAMIC_DISPATCH(attend_tile)(tile); }

}  // namespace plait::kernels
#endif
