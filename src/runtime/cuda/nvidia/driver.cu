#include <bit>
#include <map>
#include <mutex>
#include <utility>
#include <vector>

#include "kernels/cuda/nvidia/status.cuh"
#include "runtime/cuda/nvidia/network.cuh"

namespace plait::cuda {
namespace {

// An owner that calls `free` with the GPU current.
template <typename Free>
Handle owned(void* resource, int device, Free free) {
  return {resource, [device, free](void* held) {
            release([&] {
              const OnDevice scope(device);
              free(held);
            });
          }};
}

void check_allocation(cudaError_t status, int64_t bytes, int device) {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());
  throw Error("could not allocate " + std::to_string(bytes) + " bytes on GPU " +
              std::to_string(device) + ": " + cudaGetErrorString(status));
}

class NvidiaDriver final : public Driver {
  int device_count() override {
    int count = 0;
    const cudaError_t status = cudaGetDeviceCount(&count);
    if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver ||
        status == cudaErrorStubLibrary) {
      return 0;
    }
    check(status, "cudaGetDeviceCount");
    return count;
  }

  GpuIdentity identity(int device) override {
    cudaDeviceProp properties;
    PLAIT_CHECKED(cudaGetDeviceProperties, &properties, device);
    return std::bit_cast<GpuIdentity>(properties.uuid);
  }

  Handle allocate(int device, int64_t bytes) override {
    const OnDevice scope(device);
    void* memory = nullptr;
    check_allocation(cudaMalloc(&memory, bytes), bytes, device);
    return owned(memory, device, [](void* held) { PLAIT_CHECKED(cudaFree, held); });
  }

  Handle allocate_in_order(Stream stream, int64_t bytes) override {
    const OnDevice scope(stream.device);
    void* memory = nullptr;
    check_allocation(
        cudaMallocFromPoolAsync(&memory, bytes, pool_of(stream.device), native(stream)), bytes,
        stream.device);
    return owned(memory, stream.device,
                 [this, stream, in_graph = is_capturing(stream)](void* held) {
                   free_in_order(held, stream, in_graph);
                 });
  }

  void transfer(void* to, const void* from, int64_t bytes, Stream stream) override {
    const OnDevice scope(stream.device);
    PLAIT_CHECKED(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, native(stream));
    PLAIT_CHECKED(cudaStreamSynchronize, native(stream));
  }

  void synchronize(int device) override {
    const OnDevice scope(device);
    PLAIT_CHECKED(cudaDeviceSynchronize);
  }

  Handle make_stream(int device) override {
    const OnDevice scope(device);
    int least = 0;
    int greatest = 0;
    PLAIT_CHECKED(cudaDeviceGetStreamPriorityRange, &least, &greatest);
    cudaStream_t stream = nullptr;
    PLAIT_CHECKED(cudaStreamCreateWithPriority, &stream, cudaStreamNonBlocking, greatest);
    return owned(stream, device, [](void* held) {
      PLAIT_CHECKED(cudaStreamDestroy, static_cast<cudaStream_t>(held));
    });
  }

  bool is_capturing(Stream stream) override {
    if (stream.handle == nullptr) return false;  // CUDA cannot capture the default stream
    const OnDevice scope(stream.device);
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    PLAIT_CHECKED(cudaStreamIsCapturing, native(stream), &status);
    return status != cudaStreamCaptureStatusNone;
  }

  Handle make_event(int device) override {
    const OnDevice scope(device);
    cudaEvent_t event = nullptr;
    PLAIT_CHECKED(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
    return owned(event, device, [](void* held) {
      PLAIT_CHECKED(cudaEventDestroy, static_cast<cudaEvent_t>(held));
    });
  }

  void record(void* event, Stream stream) override {
    const OnDevice scope(stream.device);
    PLAIT_CHECKED(cudaEventRecord, static_cast<cudaEvent_t>(event), native(stream));
  }

  void wait(void* event, Stream stream) override {
    const OnDevice scope(stream.device);
    PLAIT_CHECKED(cudaStreamWaitEvent, native(stream), static_cast<cudaEvent_t>(event));
  }

  void apply(std::span<const FlagOp> operations, Stream stream) override {
    static const auto cuStreamBatchMemOp =
        driver_function<PFN_cuStreamBatchMemOp_v11070>("cuStreamBatchMemOp", 11070);
    CUstreamBatchMemOpParams batch[kMaxFlagOps];
    CUstreamBatchMemOpParams* next = batch;
    for (const auto& [kind, flag, value] : operations) {
      const auto fill = [&](auto& fields, CUstreamBatchMemOpType type, unsigned flags) {
        fields = {};
        fields.operation = type;
        fields.address = reinterpret_cast<CUdeviceptr>(flag);
        fields.value = value;
        fields.flags = flags;
      };
      if (kind == FlagOp::wait) {
        fill(next++->waitValue, CU_STREAM_MEM_OP_WAIT_VALUE_32, CU_STREAM_WAIT_VALUE_EQ);
      } else {
        fill(next++->writeValue, CU_STREAM_MEM_OP_WRITE_VALUE_32, CU_STREAM_WRITE_VALUE_DEFAULT);
      }
    }
    const OnDevice scope(stream.device);
    PLAIT_CHECKED(cuStreamBatchMemOp, native(stream), operations.size(), batch, 0);
  }

  void reach(int device, int peer) override {
    const OnDevice scope(device);
    const cudaError_t status = cudaDeviceEnablePeerAccess(peer, 0);
    if (status != cudaErrorPeerAccessAlreadyEnabled) check(status, "cudaDeviceEnablePeerAccess");
    static_cast<void>(cudaGetLastError());
  }

  SharedAddress share(int device, void* memory) override {
    const OnDevice scope(device);
    cudaIpcMemHandle_t handle;
    PLAIT_CHECKED(cudaIpcGetMemHandle, &handle, memory);
    return std::bit_cast<SharedAddress>(handle);
  }

  Handle open(int device, const SharedAddress& address) override {
    const OnDevice scope(device);
    void* memory = nullptr;
    PLAIT_CHECKED(cudaIpcOpenMemHandle, &memory, std::bit_cast<cudaIpcMemHandle_t>(address),
                  cudaIpcMemLazyEnablePeerAccess);
    return owned(memory, device, [](void* held) { PLAIT_CHECKED(cudaIpcCloseMemHandle, held); });
  }

  Handle map_host(int device, void* memory, int64_t bytes) override {
    const OnDevice scope(device);
    PLAIT_CHECKED(cudaHostRegister, memory, bytes, cudaHostRegisterMapped);
    const Handle pinned =
        owned(memory, device, [](void* held) { PLAIT_CHECKED(cudaHostUnregister, held); });
    void* address = nullptr;
    PLAIT_CHECKED(cudaHostGetDevicePointer, &address, memory, 0);
    return {pinned, address};
  }

  NetworkName name_network() override { return name_nccl_network(); }

  std::unique_ptr<Network> join(const NetworkName& name, int rank, int size, int device) override {
    return join_nccl_network(name, rank, size, device);
  }

  // The GPU's default pool is the program's to set up.
  cudaMemPool_t pool_of(int device) {
    const std::lock_guard lock(mutex_);
    cudaMemPool_t& pool = pools_[device];
    if (pool != nullptr) return pool;
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location = {cudaMemLocationTypeDevice, device};
    PLAIT_CHECKED(cudaMemPoolCreate, &pool, &properties);
    // By default a pool gives all back at each synchronisation.
    uint64_t kept_bytes = uint64_t{2} << 30;
    PLAIT_CHECKED(cudaMemPoolSetAttribute, pool, cudaMemPoolAttrReleaseThreshold, &kept_bytes);
    // To reuse another stream's memory it would add a wait that no schedule has.
    int is_allowed = 0;
    PLAIT_CHECKED(cudaMemPoolSetAttribute, pool, cudaMemPoolReuseAllowInternalDependencies,
                  &is_allowed);
    return pool;
  }

  // A graph can free only its own memory. An older array that is dropped during a capture waits.
  void free_in_order(void* memory, Stream stream, bool in_graph) {
    if (in_graph) return PLAIT_CHECKED(cudaFreeAsync, memory, native(stream));
    const std::lock_guard lock(mutex_);
    std::vector<void*>& dropped = dropped_[{stream.device, stream.handle}];
    dropped.push_back(memory);
    if (is_capturing(stream)) return;
    for (void* each : std::exchange(dropped, {})) {
      PLAIT_CHECKED(cudaFreeAsync, each, native(stream));
    }
  }

  std::mutex mutex_;
  std::map<int, cudaMemPool_t> pools_;
  std::map<std::pair<int, void*>, std::vector<void*>> dropped_;
};

}  // namespace
}  // namespace plait::cuda

// It is never destroyed, since arrays may be dropped until the process ends.
[[gnu::visibility("default")]] plait::cuda::Driver* plait_cuda_driver() {
  static auto* const driver = new plait::cuda::NvidiaDriver;
  return driver;
}
