#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plait/collective_options.h"
#include "plait/layer_options.h"
#include "plait/verify.h"

namespace plait {

struct GroupState;

// One rank's handle to its group; copies are the same group. One thread at a time may call it.
//
// Every rank makes the same calls in the same order, but for `empty`, `send` and `recv`. A dead
// rank, calls that differ, arguments that one rank had refused and a time-out each throw an Error
// on every rank. From then on, so does every call.
class Group {
 public:
  explicit Group(std::shared_ptr<GroupState> state) : state_(std::move(state)) {}

  int rank() const;
  int size() const;
  // A number for each rank's host.
  const std::vector<int>& hosts() const;

  // The ranks that pass one color form a group, in their order here. A negative one joins none.
  std::optional<Group> split(int64_t color) const;
  // An array that the group's ranks on this host can read in place, which saves a copy.
  Tensor empty(const Dims& shape, DType dtype) const;

  // These work along the first axis, as docs/collectives.md defines. Off the root, `reduce` and
  // `gather` return nothing, and `broadcast` and `scatter` take only the shape and dtype of x.
  void barrier() const;
  Tensor all_reduce(const TensorView& x, const CollectiveOptions& options = {}) const;
  std::optional<Tensor> reduce(const TensorView& x, int root,
                               const CollectiveOptions& options = {}) const;
  Tensor reduce_scatter(const TensorView& x, const CollectiveOptions& options = {}) const;
  Tensor all_gather(const TensorView& x, const CollectiveOptions& options = {}) const;
  Tensor broadcast(const TensorView& x, int root, const CollectiveOptions& options = {}) const;
  Tensor scatter(const TensorView& x, int root, const CollectiveOptions& options = {}) const;
  std::optional<Tensor> gather(const TensorView& x, int root,
                               const CollectiveOptions& options = {}) const;
  Tensor all_to_all(const TensorView& x, const CollectiveOptions& options = {}) const;
  // Any of those, by its name.
  std::optional<Tensor> collective(Operation operation, const TensorView& x, int root,
                                   const CollectiveOptions& options = {}) const;
  // The collective that the schedule's goal names, by that schedule.
  std::optional<Tensor> run(const ProvedSchedule& schedule, const TensorView& x,
                            const CollectiveOptions& options = {}) const;

  // Pairs match in order. A small send returns before it is received.
  void send(const TensorView& x, int destination) const;
  void recv(const TensorView& out, int source) const;
  // All advance together, so no order of them can deadlock.
  void batch_send_recv(std::span<const Transfer> transfers) const;

  // Fused layers, as docs/layers.md defines.
  LayerResult linear_all_reduce(const TensorView& x, const WeightView& w,
                                const LayerOptions& options = {}) const;
  LayerResult linear_reduce_scatter(const TensorView& x, const WeightView& w,
                                    const LayerOptions& options = {}) const;
  LayerResult all_gather_linear(const TensorView& x, const WeightView& w,
                                const LayerOptions& options = {}) const;
  LayerResult all_gather_linear_reduce_scatter(const TensorView& x, const WeightView& w,
                                               const LayerOptions& options) const;
  LayerResult dispatch_linear(const TensorView& x, const WeightView& experts,
                              const LayerOptions& options) const;
  LayerResult linear_combine(const TensorView& x, const WeightView& experts,
                             const LayerOptions& options) const;
  // One gather for several weights. The results are in their order, and then the gathered rows if
  // they are kept. Of the options, only x_scale and those that LinearOptions lacks apply.
  std::vector<Tensor> all_gather_linear(const TensorView& x, std::span<const Branch> branches,
                                        const LayerOptions& options = {}) const;
  // Any of those, by its name.
  LayerResult layer(Operation operation, const TensorView& x, const WeightView& w,
                    const LayerOptions& options) const;

  // The algorithm of this rank's last call, and why it was chosen.
  std::string explain() const;
  // How many schedules this rank has proved for the group.
  int64_t proof_count() const;

  // Counts as a call whose arguments were refused: throws the message, and so does every rank.
  [[noreturn]] void refuse(std::string_view message) const;
  // Leaves the group, as dropping the last handle does.
  void close() const;

 private:
  friend class Postbox;

  std::shared_ptr<GroupState> state_;
};

}  // namespace plait
