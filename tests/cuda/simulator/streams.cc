#include "cuda/simulator/streams.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <thread>
#include <utility>

#include "core/arithmetic.h"
#include "plait/error.h"
#include "runtime/cuda/stream_executor.h"

namespace plait::cuda::simulator {
namespace {

// Addresses are never used twice, so that a late access finds no other array.
constexpr int64_t kArenaBytes = int64_t{1} << 42;
constexpr int64_t kPage = 4096;
constexpr int kMapping = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
constexpr int64_t kMemoryBytes = int64_t{80} << 30;

void map_anew(const void* first, int64_t bytes, int protection) {
  void* address = const_cast<void*>(first);
  require(bytes == 0 || mmap(address, bytes, protection, kMapping | MAP_FIXED, -1, 0) == address,
          "its memory can be mapped");
}

}  // namespace

void require(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "the simulated GPU requires that %s\n", what);
  std::abort();
}

Streams& Streams::instance() {
  static auto* const streams = new Streams;
  return *streams;
}

Streams::Streams()
    : arena_(static_cast<std::byte*>(mmap(nullptr, kArenaBytes, PROT_NONE, kMapping, -1, 0))) {
  require(arena_ != MAP_FAILED, "there are addresses for its memory");
}

void Streams::enqueue(Stream stream, Operation operation) {
  if (Graph* graph = graph_of(stream)) {
    graph->emplace_back(stream, std::move(operation));
  } else {
    queue_of(stream).push_back(std::move(operation));
  }
}

std::shared_ptr<int> Streams::mark_all(int device) {
  auto left = std::make_shared<int>(0);
  for (auto& [key, queue] : queues_) {
    if (key.first != device || queue.empty()) continue;
    ++*left;
    queue.emplace_back([left] { return --*left, true; });
  }
  return left;
}

// One stream runs for a random while, so that some get far ahead of others.
bool Streams::run_some() {
  std::erase_if(queues_, [](const auto& entry) { return entry.second.empty(); });
  std::vector<std::deque<Operation>*> order;
  order.reserve(queues_.size());
  for (auto& [key, queue] : queues_) order.push_back(&queue);
  std::shuffle(order.begin(), order.end(), random_);
  for (std::deque<Operation>* queue : order) {
    const int most = 1 << random_() % 6;
    int done = 0;
    for (; done < most && !queue->empty() && queue->front()(); ++done) queue->pop_front();
    if (done > 0) return true;
  }
  return false;
}

void Streams::run_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& is_done) {
  while (!is_done()) {
    mprotect(arena_, used_, PROT_READ | PROT_WRITE);
    while (!is_done() && run_some()) {
    }
    mprotect(arena_, used_, PROT_NONE);
    if (is_done()) return;
    lock.unlock();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    lock.lock();
  }
}

void Streams::end_capture(const Graph* graph) {
  std::erase_if(graphs_, [graph](const auto& entry) { return entry.second == graph; });
}

void* Streams::allocate(int64_t bytes) {
  require(bytes > 0, "a block is not empty");
  if (bytes > kMemoryBytes) throw Error("could not allocate " + std::to_string(bytes) + " bytes");
  const int64_t size = round_up(bytes, kPage) + kPage;
  const bool is_window = bytes == kWindowBytes;
  std::byte* block = arena_ + (is_window ? kArenaBytes - (used_by_windows_ += size)
                                         : std::exchange(used_, used_ + size));
  if (is_window) map_anew(block, size, PROT_READ | PROT_WRITE);
  blocks_[block] = bytes;
  return block;
}

// A window is far larger than what tests use of it.
void Streams::spoil(void* memory, int64_t bytes) {
  std::memset(memory, 0xFF, std::min(bytes, 64 * kKiB));
}

void Streams::free(void* memory) {
  const int64_t bytes = blocks_.extract(static_cast<std::byte*>(memory)).mapped();
  const std::byte* end = static_cast<std::byte*>(memory) + bytes;
  require(std::all_of(end, end + kCacheLine, [](std::byte value) { return value == std::byte{0}; }),
          "nothing is written past the end of a block");
  if (bytes == kWindowBytes) return map_anew(memory, bytes + kPage, PROT_NONE);
  spoil(memory, bytes);
  // Now and then the pages between the blocks go back, with the tables that mprotect has to walk.
  if ((freed_ += std::max(bytes, kPage)) < kMiB) return;
  freed_ = 0;
  const std::byte* gap = arena_;
  for (const auto& [block, size] : blocks_) {
    if (size == kWindowBytes) break;
    map_anew(gap, block - gap, PROT_READ | PROT_WRITE);
    gap = block + round_up(size + kCacheLine, kPage);
  }
  map_anew(gap, arena_ + used_ - gap, PROT_READ | PROT_WRITE);
}

void Streams::check_allocated(const void* memory, int64_t bytes) const {
  const auto* first = static_cast<const std::byte*>(memory);
  auto block = blocks_.upper_bound(first);
  require(block != blocks_.begin() && (--block, first + bytes <= block->first + block->second),
          "an operand lies within one block of its memory");
}

void enqueue(Stream stream, std::function<void()> work) {
  Streams& streams = Streams::instance();
  const std::lock_guard lock(streams.mutex);
  streams.enqueue(stream, [work = std::move(work)] { return work(), true; });
}

}  // namespace plait::cuda::simulator

using plait::cuda::simulator::Streams;

void plait_simulator_begin_capture(int device, void* stream) {
  const std::lock_guard lock(Streams::instance().mutex);
  Streams::instance().graph_of({device, stream}) = new Streams::Graph;
}

void* plait_simulator_end_capture(int device, void* stream) {
  const std::lock_guard lock(Streams::instance().mutex);
  Streams::Graph* graph = Streams::instance().graph_of({device, stream});
  Streams::instance().end_capture(graph);
  return graph;
}

void plait_simulator_launch(void* graph) {
  const std::lock_guard lock(Streams::instance().mutex);
  for (const auto& [where, operation] : *static_cast<Streams::Graph*>(graph)) {
    Streams::instance().enqueue(where, operation);
  }
}
