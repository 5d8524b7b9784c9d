#include <nccl.h>

#include <bit>
#include <chrono>
#include <mutex>
#include <thread>
#include <utility>

#include "kernels/cuda/nvidia/status.cuh"
#include "runtime/cuda/nvidia/network.cuh"

namespace plait::cuda {
namespace {

// Any call on a communicator that does not block may leave its work in progress.
void check(ncclResult_t status, const char* call) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  throw Error(std::string(call) + " failed: " + ncclGetErrorString(status) + ": " +
              ncclGetLastError(nullptr));
}

// NCCL lets one thread at a time use a communicator.
class NcclNetwork final : public Network {
 public:
  NcclNetwork(const NetworkName& name, int rank, int size, int device) : device_(device) {
    const OnDevice scope(device);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    PLAIT_CHECKED(ncclCommInitRankConfig, &communicator_, size, std::bit_cast<ncclUniqueId>(name),
                  rank, &config);
  }

  // A send may have left its stream and not yet this host, so an abort is only the last resort.
  ~NcclNetwork() override {
    release([&] {
      if (communicator_ == nullptr || !is_ready()) return;
      const OnDevice scope(device_);
      PLAIT_CHECKED(ncclCommFinalize, communicator_);
      for (int tries = 0; !is_ready(); ++tries) {
        if (tries == 10'000) return;
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      }
      PLAIT_CHECKED(ncclCommDestroy, std::exchange(communicator_, nullptr));
    });
    abort();
  }

  void exchange(std::span<const Parcel> parcels, Stream stream) override {
    const std::lock_guard lock(mutex_);
    const ncclComm_t communicator = usable();
    const OnDevice scope(device_);
    PLAIT_CHECKED(ncclGroupStart);
    // The group must be ended even if a part of it fails.
    ncclResult_t status = ncclSuccess;
    for (const auto& [is_send, peer, data, bytes] : parcels) {
      status = is_send ? ncclSend(data, bytes, ncclUint8, peer, communicator, native(stream))
                       : ncclRecv(data, bytes, ncclUint8, peer, communicator, native(stream));
      if (status != ncclSuccess && status != ncclInProgress) break;
    }
    const ncclResult_t end = ncclGroupEnd();
    check(status, "ncclSend or ncclRecv");
    check(end, "ncclGroupEnd");
  }

  bool is_ready() override {
    const std::lock_guard lock(mutex_);
    ncclResult_t status = ncclSuccess;
    PLAIT_CHECKED(ncclCommGetAsyncError, usable(), &status);
    check(status, "NCCL's work between hosts");
    return status == ncclSuccess;
  }

  void abort() override {
    std::unique_lock lock(mutex_);
    const ncclComm_t communicator = std::exchange(communicator_, nullptr);
    lock.unlock();
    if (communicator == nullptr) return;
    release([&] {
      const OnDevice scope(device_);
      PLAIT_CHECKED(ncclCommAbort, communicator);
    });
  }

 private:
  ncclComm_t usable() const {
    if (communicator_ == nullptr) throw Error("the GPUs' transfers between hosts were aborted");
    return communicator_;
  }

  int device_;
  std::mutex mutex_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

NetworkName name_nccl_network() {
  ncclUniqueId id;
  PLAIT_CHECKED(ncclGetUniqueId, &id);
  return std::bit_cast<NetworkName>(id);
}

std::unique_ptr<Network> join_nccl_network(const NetworkName& name, int rank, int size,
                                           int device) {
  return std::make_unique<NcclNetwork>(name, rank, size, device);
}

}  // namespace plait::cuda
