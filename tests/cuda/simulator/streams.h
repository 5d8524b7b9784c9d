#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <vector>

#include "platform/gpu_driver.h"

// A stand-in for the CUDA plug-in, with which Plait's GPU logic and the code of its own kernels run
// on the host. It shows nothing of CUDA, cuBLASLt, CUTLASS or NCCL themselves, or of speed.
//
// It is as unkind as CUDA may be. Nothing runs until somebody waits, and then the streams take
// turns at random. New and freed memory hold NaNs, and the host cannot touch a GPU's arrays.

namespace plait::cuda::simulator {

inline constexpr int kDevices = 16;

// Returns false if it cannot run yet.
using Operation = std::function<bool()>;

// What the libraries or the hardware would refuse ends the process.
void require(bool condition, const char* what);

// Every function needs the lock.
class Streams {
 public:
  static Streams& instance();

  void enqueue(Stream stream, Operation operation);
  // Runs the streams until `is_done`, and gives up the lock while none can move.
  void run_until(std::unique_lock<std::mutex>& lock, const std::function<bool()>& is_done);
  // The number of the GPU's streams that have not yet come as far as they now go.
  std::shared_ptr<int> mark_all(int device);

  // While it is set, the operations of the stream and of those that wait for it go there instead.
  using Graph = std::vector<std::pair<Stream, Operation>>;
  Graph*& graph_of(Stream stream) { return graphs_[{stream.device, stream.handle}]; }
  void end_capture(const Graph* graph);

  void* allocate(int64_t bytes);
  // These may be called only by an operation.
  static void spoil(void* memory, int64_t bytes);
  void free(void* memory);
  void check_allocated(const void* memory, int64_t bytes) const;

  std::mutex mutex;

 private:
  using Key = std::pair<int, void*>;

  Streams();
  std::deque<Operation>& queue_of(Stream stream) { return queues_[{stream.device, stream.handle}]; }
  bool run_some();

  std::map<Key, std::deque<Operation>> queues_;
  std::map<Key, Graph*> graphs_;
  std::minstd_rand random_;
  std::byte* arena_;
  int64_t used_ = 0;
  // At the arena's far end, and not hidden from the host: a process keeps its windows, and every
  // mprotect would have to visit their pages.
  int64_t used_by_windows_ = 0;
  std::map<const std::byte*, int64_t> blocks_;
  int64_t freed_ = 0;
};

// Takes the lock, and enqueues work that never has to wait.
void enqueue(Stream stream, std::function<void()> work);

}  // namespace plait::cuda::simulator

// For tests: a stream's calls between these two make a graph, which can then be launched on it.
extern "C" void plait_simulator_begin_capture(int device, void* stream);
extern "C" void* plait_simulator_end_capture(int device, void* stream);
extern "C" void plait_simulator_launch(void* graph);
