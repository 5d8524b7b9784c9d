#include "kernels/wire.h"

#include <cstring>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/wire.cc"
#include <hwy/foreach_target.h>

#include "kernels/cpu/convert-inl.h"

HWY_BEFORE_NAMESPACE();
namespace plait::kernels::HWY_NAMESPACE {

HWY_INLINE void encode_block(bool is_int8, const float* sums, std::byte* block) {
  Floats largest = hn::Zero(kFloats);
  Floats poison = hn::Zero(kFloats);  // NaN unless all are finite, which Max would not tell
  for (int i = 0; i < kWireBlock; i += kLanes) {
    largest = hn::Max(largest, hn::Abs(load_floats(sums + i)));
    poison = hn::MulAdd(load_floats(sums + i), hn::Zero(kFloats), poison);
  }
  // A subnormal scale would be too coarse to keep the quotients in range.
  const float scale =
      std::max(hn::GetLane(hn::MaxOfLanes(kFloats, largest)) / (is_int8 ? 127.0F : 448.0F),
               std::numeric_limits<float>::min());
  const float stored = scale + hn::GetLane(hn::SumOfLanes(kFloats, poison));
  std::memcpy(block, &stored, sizeof(stored));
  for (int i = 0; i < kWireBlock; i += kLanes) {
    const Floats values = load_floats(sums + i) / hn::Set(kFloats, scale);
    if (is_int8) {
      store_narrow<int8_t>(hn::NearestInt(values), block + sizeof(scale) + i);
    } else {
      store_floats(values, reinterpret_cast<Float8E4M3*>(block + sizeof(scale)) + i);
    }
  }
}

void encode(DType wire, const float* sums, std::byte* blocks, int64_t count) {
  for (int64_t first = 0; first < count; first += kWireBlock, blocks += kWireBlockBytes) {
    float padded[kWireBlock];
    const float* values = sums + first;
    if (count - first < kWireBlock) {
      std::fill(std::copy(values, sums + count, padded), padded + kWireBlock, 0.0F);
      values = padded;
    }
    encode_block(wire == DType::int8, values, blocks);
  }
}

void decode(DType wire, const std::byte* blocks, float* sums, int64_t count) {
  for (int64_t first = 0; first < count; first += kWireBlock, blocks += kWireBlockBytes) {
    float scale = 0;
    std::memcpy(&scale, blocks, sizeof(scale));
    for (int i = 0; i < kWireBlock; i += kLanes) {
      const std::byte* from = blocks + sizeof(scale) + i;
      const Floats values = wire == DType::int8
                                ? load_floats(reinterpret_cast<const int8_t*>(from))
                                : load_floats(reinterpret_cast<const Float8E4M3*>(from));
      store_floats(values * hn::Set(kFloats, scale), sums + first + i);
    }
  }
}

}  // namespace plait::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace plait::kernels {

HWY_EXPORT(encode);
HWY_EXPORT(decode);

void encode_blocks(DType wire, const float* sums, std::byte* blocks, int64_t count) {
  HWY_DYNAMIC_DISPATCH(encode)(wire, sums, blocks, count);
}

void decode_blocks(DType wire, const std::byte* blocks, float* sums, int64_t count) {
  HWY_DYNAMIC_DISPATCH(decode)(wire, blocks, sums, count);
}

}  // namespace plait::kernels
#endif
