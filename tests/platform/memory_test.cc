#include "platform/memory.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "core/arithmetic.h"

namespace plait {
namespace {

TEST(LastingMemory, BlocksThatAreKeptLieCloseHoweverManyWereDropped) {
  constexpr int64_t kBytes = 100 * kKiB;
  std::vector<std::shared_ptr<void>> kept;
  for (int i = 0; i < 2000; ++i) {
    const std::shared_ptr<void> block = allocate_lasting(kBytes);
    if (i % 100 == 0) kept.push_back(block);
  }
  const auto [low, high] = std::minmax_element(kept.begin(), kept.end());
  EXPECT_EQ(static_cast<char*>(high->get()) - static_cast<char*>(low->get()), 19 * kBytes);
}

TEST(LastingMemory, BlocksAreAlignedAndApart) {
  std::mt19937 random(1);
  std::vector<std::pair<std::shared_ptr<void>, int64_t>> blocks(120);
  for (int i = 0; i < 2000; ++i) {
    const auto bytes = static_cast<int64_t>(64 * kKiB + random() % (3 * kMiB));
    blocks[i < 120 ? i : random() % 120] = {allocate_lasting(bytes), bytes};
  }
  std::sort(blocks.begin(), blocks.end());
  int64_t end = 0;
  for (const auto& [block, bytes] : blocks) {
    const auto address = reinterpret_cast<int64_t>(block.get());
    EXPECT_EQ(address % kCacheLine, 0);
    EXPECT_GE(address, end);
    end = address + bytes;
  }
}

}  // namespace
}  // namespace plait
