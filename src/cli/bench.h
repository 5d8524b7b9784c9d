#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace plait::cli {

// The arguments of `plait bench`. An empty one means the operation's own default.
struct BenchArguments {
  std::string weights_or_default() const { return weights.empty() ? "bf16" : weights; }

  std::string operation;
  std::string dtype = "float32";
  int threads = 0;
  bool csv = false;
  // Matmuls: every combination is timed.
  std::vector<int64_t> m;
  std::vector<int64_t> n;
  std::vector<int64_t> k;
  std::string weights;
  // Operations on a group.
  int ranks = 0;
  std::string min_bytes;
  std::string max_bytes;
  std::string op;
  std::string algorithm;
  bool in_place = false;
  bool shared = false;
};

inline constexpr std::string_view kOneRankOperations[] = {"linear", "grouped_linear", "matmul",
                                                          "grouped_matmul", "addr"};

// Each rank sends to the next and receives from the one before, in one batch.
inline constexpr std::string_view kSendRecv = "send_recv";

// Throws for a given size that is out of range.
std::vector<int64_t> given_or(const std::vector<int64_t>& given, const std::vector<int64_t>& usual);

// Each returns the exit status: 1 if any result was wrong.
int bench_on_one_rank(const BenchArguments& given);
int bench_on_group(const BenchArguments& given);

}  // namespace plait::cli
