#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>

// All that Plait asks of CUDA and NCCL, other than kernels. The plug-in libplait_cuda.so has one
// short function for each of these and no logic; the tests have a simulator in its place.
// Failures are Errors.

namespace plait::cuda {

struct Stream {
  int device = 0;
  void* handle = nullptr;
};

// Memory, a stream or an event, which its last owner releases.
using Handle = std::shared_ptr<void>;

// A stream memory operation on a word of mapped host memory.
struct FlagOp {
  enum Kind : uint8_t { wait, write };

  Kind kind = wait;  // a write follows a system-wide fence
  uint32_t* flag = nullptr;
  uint32_t value = 0;
};
inline constexpr int kMaxFlagOps = 255;

struct Parcel {
  bool is_send = false;
  int peer = 0;
  void* data = nullptr;
  int64_t bytes = 0;
};

// A communicator that never blocks its caller. Any thread may call it.
class Network {
 public:
  virtual ~Network() = default;

  // As one group. A send holds up the stream until its receive has begun.
  virtual void exchange(std::span<const Parcel> parcels, Stream stream) = 0;
  // Whether it has been set up, and the last exchange is in its stream. Throws after a failure.
  virtual bool is_ready() = 0;
  // Ends what is running.
  virtual void abort() = 0;
};

using GpuIdentity = std::array<int64_t, 2>;
using SharedAddress = std::array<int64_t, 8>;
using NetworkName = std::array<int64_t, 16>;

class Driver {
 public:
  virtual int device_count() = 0;
  virtual GpuIdentity identity(int device) = 0;

  // Aligned to 256 bytes. The first may be used on any stream, and by peers. The second exists from
  // this point of the stream to the point at which it is dropped, and can be part of a graph.
  virtual Handle allocate(int device, int64_t bytes) = 0;
  virtual Handle allocate_in_order(Stream stream, int64_t bytes) = 0;
  // Between any two places, after what is in the stream. It returns when it is done.
  virtual void transfer(void* to, const void* from, int64_t bytes, Stream stream) = 0;
  virtual void synchronize(int device) = 0;

  // It does not wait for the default stream, and its kernels go before those of ordinary streams.
  virtual Handle make_stream(int device) = 0;
  virtual bool is_capturing(Stream stream) = 0;
  virtual Handle make_event(int device) = 0;
  virtual void record(void* event, Stream stream) = 0;
  // For the last record before this call.
  virtual void wait(void* event, Stream stream) = 0;
  // In order, and at most kMaxFlagOps.
  virtual void apply(std::span<const FlagOp> operations, Stream stream) = 0;

  // Lets kernels on `device` use the memory that this process has on `peer`.
  virtual void reach(int device, int peer) = 0;
  // The same between processes, for a block from `allocate`.
  virtual SharedAddress share(int device, void* memory) = 0;
  virtual Handle open(int device, const SharedAddress& address) = 0;
  // Pins whole pages of host memory, and gives the GPU's address for them.
  virtual Handle map_host(int device, void* memory, int64_t bytes) = 0;

  virtual NetworkName name_network() = 0;
  virtual std::unique_ptr<Network> join(const NetworkName& name, int rank, int size,
                                        int device) = 0;

 protected:
  ~Driver() = default;
};

}  // namespace plait::cuda

extern "C" plait::cuda::Driver* plait_cuda_driver();
