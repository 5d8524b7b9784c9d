#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "plait/activation.h"
#include "plait/dtype.h"
#include "plait/operation.h"

namespace plait {

// All that the ranks of a call must agree on. Each posts its own, and compares the others' with it
// before it touches their data. The call's number needs no field: every earlier call matched.
struct Header {
  // Options that a rank has either given or not.
  static constexpr uint8_t kBias = 1;
  static constexpr uint8_t kResidual = 2;
  static constexpr uint8_t kNorm = 4;
  static constexpr uint8_t kGatherOuter = 8;
  static constexpr uint8_t kKeepGathered = 16;
  static constexpr uint8_t kOnGpu = 32;
  static constexpr uint8_t kSplit = 64;  // the call is `split`, whose exchange is an all_gather

  bool operator==(const Header& other) const {
    return std::memcmp(this, &other, sizeof(*this)) == 0;
  }

  Operation operation = Operation::barrier;
  DType dtype = DType::uint8;
  DType out_dtype = DType::uint8;
  ReduceOp op = ReduceOp::sum;
  DType wire = DType::float32;
  Activation activation = Activation::none;
  uint8_t options = 0;
  uint8_t unused = 0;
  int32_t root = 0;
  int32_t team = 1;
  int64_t count = 0;      // of values; of rows for a layer. 0 where ranks may differ
  int64_t width = 0;      // values in a row, where rows matter; N for a layer that sums
  int64_t depth = 0;      // K, for a layer that moves its input's rows
  uint64_t counts = 0;    // a digest
  uint64_t schedule = 0;  // a digest of the algorithm's name or of the schedule, if one was given
};
static_assert(std::has_unique_object_representations_v<Header>, "padding would be compared");

// What two ranks disagree on: "rank 1 passed 4094 float32 values but rank 0 passed 4096".
std::string describe_mismatch(int rank, const Header& header, int other_rank, const Header& other);

// A running digest. Different inputs give different digests, but for one case in 2^64.
constexpr uint64_t digest(uint64_t so_far, uint64_t value) {
  uint64_t mixed = (so_far + value + 1) * 0x9E3779B97F4A7C15;
  mixed = (mixed ^ (mixed >> 29)) * 0xBF58476D1CE4E5B9;
  return mixed ^ (mixed >> 32);
}

template <typename Values>
uint64_t digest_of(const Values& values) {
  uint64_t result = 0;
  for (const auto value : values) result = digest(result, static_cast<uint64_t>(value));
  return result;
}

// For counts, of which a call may have thousands: four short chains in place of one long one.
inline uint64_t digest_of_counts(std::span<const int64_t> counts) {
  std::array<uint64_t, 4> lanes{1, 2, 3, 4};
  const auto mix = [](uint64_t& lane, uint64_t count) {
    lane = std::rotl((lane + count) * 0x9E3779B97F4A7C15, 29);
  };
  size_t i = 0;
  for (; i + lanes.size() <= counts.size(); i += lanes.size()) {
    mix(lanes[0], counts[i]);
    mix(lanes[1], counts[i + 1]);
    mix(lanes[2], counts[i + 2]);
    mix(lanes[3], counts[i + 3]);
  }
  for (; i < counts.size(); ++i) mix(lanes[0], counts[i]);
  return digest(digest_of(lanes), counts.size());
}

}  // namespace plait
