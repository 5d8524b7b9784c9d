#include <atomic>
#include <cstring>

#include "cuda/simulator/streams.h"
#include "plait/error.h"

namespace plait::cuda::simulator {
namespace {

Streams& streams() { return Streams::instance(); }

// Counts, so that a graph can pass it many times.
struct Record {
  int64_t passes = 0;
  Streams::Graph* graph = nullptr;
};
struct Event {
  std::shared_ptr<Record> last;
};

// What one rank offers another: the next send's bytes, until the receiver has copied them.
using Offers =
    std::map<std::array<int64_t, 3>, std::deque<std::pair<Parcel, std::shared_ptr<bool>>>>;

class SimulatedNetwork final : public Network {
 public:
  SimulatedNetwork(int64_t name, int rank) : name_(name), rank_(rank) {}

  // It ends when all its parts have, and a send when its receive has begun.
  void exchange(std::span<const Parcel> given, Stream stream) override {
    static auto& offers = *new Offers;
    const auto operation = [name = name_, rank = rank_, aborted = aborted_,
                            parcels = std::vector(given.begin(), given.end()),
                            sent = std::vector<std::shared_ptr<bool>>()]() mutable {
      for (size_t i = sent.size(); i < parcels.size(); ++i) {
        sent.push_back(std::make_shared<bool>(false));
        if (parcels[i].is_send) {
          offers[{name, rank, parcels[i].peer}].emplace_back(parcels[i], sent[i]);
        }
      }
      bool is_done = true;
      for (size_t i = 0; i < parcels.size(); ++i) {
        auto& waiting = offers[{name, parcels[i].peer, rank}];
        if (!parcels[i].is_send && !*sent[i] && !waiting.empty()) {
          const auto [send, is_taken] = waiting.front();
          waiting.pop_front();
          require(send.bytes == parcels[i].bytes, "a receive has its send's size");
          std::memcpy(parcels[i].data, send.data, send.bytes);
          *is_taken = *sent[i] = true;
        }
        is_done &= *sent[i];
      }
      return is_done || *aborted;
    };
    const std::lock_guard lock(streams().mutex);
    streams().enqueue(stream, operation);
  }

  bool is_ready() override { return true; }
  void abort() override { *aborted_ = true; }

 private:
  int64_t name_;
  int rank_;
  std::shared_ptr<std::atomic<bool>> aborted_ = std::make_shared<std::atomic<bool>>(false);
};

// Ranks that act as processes are threads here, so any address will do for any of them.
class SimulatedDriver final : public Driver {
  int device_count() override { return kDevices; }
  GpuIdentity identity(int device) override { return {device, 0}; }

  Handle allocate(int device, int64_t bytes) override {
    const Stream hidden{device, this};
    void* memory = new_block(hidden, bytes);
    wait_for(hidden);
    return {memory, [this, device, hidden](void* held) {
              synchronize(device);
              enqueue(hidden, [held] { streams().free(held); });
            }};
  }

  Handle allocate_in_order(Stream stream, int64_t bytes) override {
    // A graph keeps its memory.
    return {new_block(stream, bytes), [stream, bytes, in_graph = is_capturing(stream)](void* held) {
              enqueue(stream,
                      [=] { in_graph ? Streams::spoil(held, bytes) : streams().free(held); });
            }};
  }

  void transfer(void* to, const void* from, int64_t bytes, Stream stream) override {
    enqueue(stream, [=] { std::memcpy(to, from, bytes); });
    wait_for(stream);
  }

  void synchronize(int device) override {
    std::unique_lock lock(streams().mutex);
    // Only for what has been enqueued so far, as other threads may go on.
    const auto left = streams().mark_all(device);
    streams().run_until(lock, [&] { return *left == 0; });
  }

  Handle make_stream(int /*device*/) override { return std::make_shared<char>(); }

  bool is_capturing(Stream stream) override {
    const std::lock_guard lock(streams().mutex);
    return streams().graph_of(stream) != nullptr;
  }

  Handle make_event(int /*device*/) override { return std::make_shared<Event>(); }

  void record(void* event, Stream stream) override {
    const std::lock_guard lock(streams().mutex);
    const auto record = std::make_shared<Record>(Record{0, streams().graph_of(stream)});
    static_cast<Event*>(event)->last = record;
    streams().enqueue(stream, [record] { return ++record->passes, true; });
  }

  void wait(void* event, Stream stream) override {
    const std::lock_guard lock(streams().mutex);
    require(event != nullptr && static_cast<Event*>(event)->last, "a record precedes its wait");
    const std::shared_ptr<Record> record = static_cast<Event*>(event)->last;
    Streams::Graph*& graph = streams().graph_of(stream);
    require(graph == nullptr || graph == record->graph, "a capture waits only for its own events");
    graph = record->graph;
    streams().enqueue(stream, [record, seen = std::make_shared<int64_t>(0)] {
      return record->passes > *seen && ++*seen > 0;
    });
  }

  void apply(std::span<const FlagOp> operations, Stream stream) override {
    require(!operations.empty() && operations.size() < 256, "a batch has 1 to 255 operations");
    const std::lock_guard lock(streams().mutex);
    for (const FlagOp operation : operations) {
      streams().enqueue(stream, [operation] {
        const std::atomic_ref flag(*operation.flag);
        if (operation.kind == FlagOp::write) flag = operation.value;
        return operation.kind == FlagOp::write || flag == operation.value;
      });
    }
  }

  void reach(int /*device*/, int /*peer*/) override {}

  SharedAddress share(int /*device*/, void* memory) override {
    return {reinterpret_cast<int64_t>(memory)};
  }

  Handle open(int /*device*/, const SharedAddress& address) override {
    return {Handle(), reinterpret_cast<void*>(address[0])};
  }

  Handle map_host(int /*device*/, void* memory, int64_t /*bytes*/) override {
    return {Handle(), memory};
  }

  NetworkName name_network() override {
    static std::atomic<int64_t> count;
    return {++count};
  }

  std::unique_ptr<Network> join(const NetworkName& name, int rank, int /*size*/,
                                int /*device*/) override {
    return std::make_unique<SimulatedNetwork>(name[0], rank);
  }

  static void* new_block(Stream stream, int64_t bytes) {
    if (stream.device >= kDevices) throw Error("cudaSetDevice failed: invalid device ordinal");
    const std::lock_guard lock(streams().mutex);
    void* memory = streams().allocate(bytes);
    streams().enqueue(stream, [=] { return Streams::spoil(memory, bytes), true; });
    return memory;
  }

  static void wait_for(Stream stream) {
    std::unique_lock lock(streams().mutex);
    bool is_reached = false;
    streams().enqueue(stream, [&] { return is_reached = true; });
    streams().run_until(lock, [&] { return is_reached; });
  }
};

}  // namespace
}  // namespace plait::cuda::simulator

plait::cuda::Driver* plait_cuda_driver() {
  static auto* const driver = new plait::cuda::simulator::SimulatedDriver;
  return driver;
}

// The part of CUDA's runtime with which the tests make their own arrays, on the default stream.
namespace {

thread_local int current_device = 0;
std::mutex blocks_mutex;
auto& blocks = *new std::map<void*, plait::cuda::Handle>;

}  // namespace

extern "C" int cudaSetDevice(int device) { return current_device = device, 0; }

extern "C" int cudaMalloc(void** memory, int64_t bytes) {
  const plait::cuda::Handle block = plait_cuda_driver()->allocate_in_order({current_device}, bytes);
  const std::lock_guard lock(blocks_mutex);
  blocks[*memory = block.get()] = block;
  return 0;
}

extern "C" int cudaFree(void* memory) {
  const std::lock_guard lock(blocks_mutex);
  return blocks.erase(memory) == 1 ? 0 : 1;
}

extern "C" int cudaMemcpy(void* to, const void* from, int64_t bytes, int /*kind*/) {
  if (bytes > 0) plait_cuda_driver()->transfer(to, from, bytes, {current_device});
  return 0;
}
