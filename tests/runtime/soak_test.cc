// Random calls back to back, with random delays, and every result checked. PLAIT_SOAK_CALLS sets
// how many there are in all.

#include <gtest/gtest.h>
#include <malloc.h>

#include <fstream>
#include <random>
#include <thread>

#include "core/arithmetic.h"
#include "core/fail.h"
#include "plait/algorithms.h"
#include "platform/environment.h"
#include "ranks.h"
#include "runtime/header.h"
#include "schedule/goal.h"

namespace plait {
namespace {

using enum Operation;

// Small enough that a sum over 8 ranks is exact in bfloat16.
int value_at(uint64_t call, int rank, int64_t index) {
  return static_cast<int>((call * 8 + rank + index * 1'000'003) * 0x9E3779B97F4A7C15 >> 59);
}

// What all ranks of a group draw alike.
struct Call {
  Call(uint64_t number, int ranks) : number(number) {
    uint64_t state = number;
    const auto random = [&] { return (state = digest(state, 0)) >> 8; };
    operation = static_cast<Operation>(static_cast<int>(all_reduce) + random() % 8);
    root = static_cast<int>(random() % ranks);
    size = static_cast<int64_t>(random() % (1U << (random() % 256 == 0 ? 18 : random() % 12)));
    type = static_cast<int>(random() % 5);
    if (is_reduction(operation) && random() % 4 == 0) op = ReduceOp::max;
    if (random() % 8 == 0) {
      const auto names = algorithms_for({.operation = operation, .ranks = ranks});
      algorithm = names[random() % names.size()];
    }
  }

  uint64_t number;
  Operation operation;
  int root;
  int64_t size;
  int type;
  ReduceOp op = ReduceOp::sum;
  std::string_view algorithm;
};

std::vector<int> wanted_of(const Call& call, int rank, int ranks) {
  const Operation operation = call.operation;
  const bool takes_a_part = scatters(operation) || operation == all_to_all;
  const Range part = takes_a_part ? split(call.size, ranks, rank) : Range{0, call.size};
  std::vector<int> wanted;
  for (int source = 0; source < ranks; ++source) {
    if ((operation == broadcast || operation == scatter) && source != call.root) continue;
    for (int64_t i = part.begin; i < part.end; ++i) {
      const int value = value_at(call.number, source, i);
      if (source == 0 || !is_reduction(operation)) {
        wanted.push_back(value);
        continue;
      }
      int& so_far = wanted[i - part.begin];
      so_far = call.op == ReduceOp::max ? std::max(so_far, value) : so_far + value;
    }
  }
  return wanted;
}

template <typename T>
void run_collective(const Group& group, const Call& call, std::mt19937& own) {
  const std::vector<int> wanted = wanted_of(call, group.rank(), group.size());
  const int64_t results = std::ssize(wanted);
  const Dims room{call.size + results};
  const Tensor memory =
      own() % 4 != 0 ? group.empty(room, dtype_of(T{})) : empty(room, dtype_of(T{}));
  T* x = memory.as<T>();
  T* out = x + call.size;
  if (own() % 2 == 0) {
    out = x + (scatters(call.operation) ? split(call.size, group.size(), group.rank()).begin : 0);
    if (gathers(call.operation)) x += call.size * group.rank();
  }
  for (int64_t i = 0; i < call.size; ++i) {
    x[i] = T(static_cast<float>(value_at(call.number, group.rank(), i)));
  }
  const auto result = group.collective(
      call.operation, {x, {call.size}}, call.root,
      {.op = call.op, .out = TensorView(out, {results}), .algorithm = call.algorithm});
  const bool has_result =
      group.rank() == call.root || (call.operation != reduce && call.operation != gather);
  if (result.has_value() != has_result) fail("call {} has a result on the wrong rank", call.number);
  for (int64_t i = 0; i < results && has_result; ++i) {
    if (static_cast<float>(out[i]) == static_cast<float>(wanted[i])) continue;
    fail("call {}: value {} of {} is wrong after {}", call.number, i, results, group.explain());
  }
}

void pass_around(const Group& group, const Call& call) {
  const int next = (group.rank() + call.root) % group.size();
  const int previous = (group.rank() - call.root + group.size()) % group.size();
  std::vector<int> sent(call.size);
  std::vector<int> received(call.size);
  for (int64_t i = 0; i < call.size; ++i) sent[i] = value_at(call.number, group.rank(), i);
  group.batch_send_recv(
      std::array{Transfer{Transfer::recv, {received.data(), {call.size}}, previous},
                 Transfer{Transfer::send, {sent.data(), {call.size}}, next}});
  for (int64_t i = 0; i < call.size; ++i) {
    if (received[i] != value_at(call.number, previous, i)) {
      fail("call {}: a message is wrong", call.number);
    }
  }
}

void soak(const Group& world, uint64_t first, uint64_t end) {
  std::mt19937 own(first * 8 + world.rank());
  std::optional<Group> part;
  for (uint64_t number = first; number < end; ++number) {
    if (!part || number % 2000 == 0) part = world.split(own() % 2);
    const Group& group = number * 0x9E3779B97F4A7C15 >> 62 == 0 ? *part : world;
    if (own() % 16 == 0) std::this_thread::yield();
    if (own() % 512 == 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(own() % 8 == 0 ? 7000 : 50));
    }
    const Call call(number, group.size());
    if (number % 23 == 0) {
      group.barrier();
    } else if (number % 13 == 0) {
      pass_around(group, call);
    } else {
      constexpr std::array kByType{run_collective<float>, run_collective<BFloat16>,
                                   run_collective<double>, run_collective<uint8_t>,
                                   run_collective<int32_t>};
      kByType[call.type](group, call, own);
    }
  }
}

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

// glibc keeps a few freed blocks of each small size for the thread, and counts them as in use.
void fill_thread_cache() {
  for (size_t bytes = 8; bytes <= 1032; bytes += 16) {
    const std::vector blocks(16, std::vector<char>(bytes));
  }
}

int64_t resident_bytes() {
  int64_t total = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * getpagesize();
}

// Threads that share all arrays, processes of one host, and several hosts.
const std::vector<std::string> kGroups{"2",  "3",   "4",      "5",   "8",
                                       "aa", "aaa", "aaaaaa", "aab", "abbcabb"};

class Soak : public ::testing::TestWithParam<std::string> {};

TEST_P(Soak, EveryResultIsRight) {
  const uint64_t calls = environment_integer("PLAIT_SOAK_CALLS").value_or(20'000) / kGroups.size();
  const uint64_t first = std::hash<std::string>()(GetParam()) % 1000 * 1'000'000;
  const auto body = [&](const Group& group) {
    // Each quarter leaves the same things alive, so any growth is the group's own.
    for (uint64_t quarter = 0; quarter < 4; ++quarter) {
      soak(group, first + quarter * calls / 4, first + (quarter + 1) * calls / 4);
      group.barrier();
      if (group.rank() == 0 && calls >= 10'000) {
        fmt::print("{} after {} calls: heap {} KiB, resident {} KiB\n", GetParam(),
                   (quarter + 1) * calls / 4, heap_bytes() / kKiB, resident_bytes() / kKiB);
      }
      group.barrier();
    }
  };
  if (std::isdigit(GetParam()[0]) != 0) {
    EXPECT_NO_THROW(spawn(std::stoi(GetParam()), body));
  } else {
    EXPECT_NO_THROW(testing::on_hosts(GetParam(), body));
  }
}

INSTANTIATE_TEST_SUITE_P(Groups, Soak, ::testing::ValuesIn(kGroups),
                         [](const auto& info) { return info.param; });

TEST(Memory, IsFlatWhenTheSameCallsComeAgain) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
  GTEST_SKIP() << "a sanitizer has a heap of its own";
#endif
  testing::on_hosts("aab", [](const Group& group) {
    const auto after_calls = [&] {
      soak(group, 0, 1500);
      fill_thread_cache();
      group.barrier();
      const int64_t bytes = heap_bytes();
      group.barrier();
      return bytes;
    };
    const int64_t before = after_calls();
    EXPECT_LE(after_calls(), before + 16 * kKiB);
  });
}

}  // namespace
}  // namespace plait
