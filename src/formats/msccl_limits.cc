#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "formats/msccl.h"

namespace plait::msccl {
namespace {

constexpr std::array<std::string_view, 3> kRuntimes{"MSCCL", "Azure's MSCCL", "RCCL"};
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();

// The largest of some quantity in a file, beside what each runtime allows.
struct Limit {
  void see(int64_t value, int at_line) {
    if (value <= largest) return;
    largest = value;
    line = at_line;
  }

  void warn(std::vector<std::string>& warnings) const {
    std::string passed;
    for (size_t i = 0; i < kRuntimes.size(); ++i) {
      if (largest <= allowed[i]) continue;
      passed += fmt::format("{}{} in {}", passed.empty() ? "" : ", ", allowed[i], kRuntimes[i]);
    }
    if (passed.empty()) return;
    warnings.push_back(
        fmt::format("line {}: {} is {}; the limit is {}", line, what, largest, passed));
  }

  std::string_view what;
  std::array<int64_t, 3> allowed;
  int64_t largest = 0;
  int line = 0;
};

int most_on_one_channel(const Gpu& gpu, int Block::*peer) {
  std::vector<int> channels;
  for (const Block& block : gpu.blocks) {
    if (block.*peer >= 0) channels.push_back(block.channel);
  }
  std::sort(channels.begin(), channels.end());
  int most = 0;
  for (int i = 0, run = 0; i < std::ssize(channels); ++i) {
    run = i > 0 && channels[i] == channels[i - 1] ? run + 1 : 1;
    most = std::max(most, run);
  }
  return most;
}

}  // namespace

void warn_of_limits(Program& program) {
  Limit steps{"the number of steps in a tb", {256, 64, 64}};
  Limit blocks{"the number of tbs in a rank", {216, 1024, 64}};
  Limit channels{"the number of channels", {32, 32, 128}};
  Limit peers{"the number of tbs that send, or that receive, on one channel", {32, 32, 32}};
  Limit elements{"the number of elements in a rank", {4096, 4096, 4096}};
  Limit count{"cnt", {71, 71, 71}};
  Limit awaited_block{"depid", {127, 127, 127}};
  Limit offset{"an offset", {32767, kNoLimit, kNoLimit}};
  for (const Gpu& gpu : program.gpus) {
    blocks.see(std::ssize(gpu.blocks), gpu.line);
    peers.see(most_on_one_channel(gpu, &Block::send_peer), gpu.line);
    peers.see(most_on_one_channel(gpu, &Block::receive_peer), gpu.line);
    int64_t in_rank = 1;
    for (const Block& block : gpu.blocks) {
      in_rank += 1 + std::ssize(block.steps);
      channels.see(int64_t{block.channel} + 1, gpu.line);
      if (!block.steps.empty()) steps.see(std::ssize(block.steps), block.steps.back().line);
      for (const Step& step : block.steps) {
        count.see(step.count, step.line);
        awaited_block.see(step.awaited_block, step.line);
        offset.see(std::max(step.source.offset, step.destination.offset), step.line);
      }
    }
    elements.see(in_rank, gpu.line);
  }
  for (const Limit* limit :
       {&steps, &blocks, &channels, &peers, &elements, &count, &awaited_block, &offset}) {
    limit->warn(program.warnings);
  }
}

}  // namespace plait::msccl
