#pragma once

#include <array>
#include <memory>
#include <vector>

#include "platform/gpu.h"
#include "runtime/cuda/lowering.h"
#include "runtime/group_state.h"

namespace plait::cuda {

// Of each kind, for one rank in one round.
inline constexpr int kMaxMarks = 4096;

// How one rank's GPU reaches those of its group. Each rank has a window in GPU memory. A round
// begins when the host's ranks have all ended the last one, so one window serves every round.
//
// As it stands here it serves a group of one.
class Links {
 public:
  Links(GroupState& group, int device);
  Links(const Links&) = delete;
  Links& operator=(const Links&) = delete;
  virtual ~Links() = default;

  int device() const { return device_; }
  std::byte* scratch_of(int rank) const { return windows_[rank]; }
  void* side_stream(int index);

  // Throws if an earlier call has failed on the GPU, or this one cannot run on that stream. A
  // window that is only for this call lasts while the result is held.
  virtual Handle begin_call(Stream stream, int64_t window_bytes);
  // These are called within a round of the group's protocol, after all ranks have arrived in it.
  virtual void begin_round(Stream /*stream*/) {}
  virtual void end_round(Stream /*stream*/) {}
  virtual void record(const StreamOp& record, Stream stream);
  virtual void wait(const StreamOp& wait, Stream stream);
  virtual void exchange(std::span<const Parcel> /*parcels*/, Stream /*stream*/) {}

 protected:
  // Made on first use.
  void* event(Handle& slot) const;
  // Waits for the GPU, and returns whether it still works.
  bool drain() const noexcept;

  GroupState& group_;
  std::vector<std::byte*> windows_;  // null for a remote rank

 private:
  int device_;
  std::array<Handle, kStreamCount> streams_;
  std::vector<Handle> events_;
};

// All ranks call one of these together, under that header. Threads signal by events only, so any
// number may share a GPU. Processes signal by stream memory operations, which a graph can capture,
// and need a GPU each.
std::shared_ptr<Links> link_threads(GroupState& group, const Header& header, int device);
std::shared_ptr<Links> link_processes(GroupState& group, const Header& header, int device);

}  // namespace plait::cuda
