#include "ops/tensor_lists.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/copy.h"
#include "kernels/reorder.h"
#include "ops/array_forms.h"
#include "ops/parts.h"

namespace plait {
namespace {

using enum Operation;

void copy_elements(const TensorView& from, const TensorView& to) {
  if (!from.is_dense() || !to.is_dense()) return kernels::reorder(from, to);
  copy_bytes(to.as<std::byte>(), from.as<std::byte>(), to.bytes(), to.bytes() >= kStreamingBytes);
}

// The elements of some tensors as one dense vector: the tensor itself where it can be, or a copy.
class Flat {
 public:
  explicit Flat(TensorList parts)
      : parts_(parts), is_copy_(parts.size() > 1 || !parts.front().is_dense()) {
    int64_t size = 0;
    for (const TensorView& part : parts) size += part.size();
    view_ = TensorView(parts.front().data, parts.front().dtype, {size});
    if (is_copy_) view_ = dense_like(view_, copy_);
  }

  const TensorView& view() const { return view_; }
  const TensorView& read() const { return copy(/*into_parts=*/false); }
  void write_back() const { copy(/*into_parts=*/true); }

 private:
  const TensorView& copy(bool into_parts) const {
    if (!is_copy_) return view_;
    auto* next = view_.as<std::byte>();
    for (const TensorView& part : parts_) {
      const TensorView dense = dense_at(part, std::exchange(next, next + part.bytes()));
      into_parts ? copy_elements(dense, part) : copy_elements(part, dense);
    }
    return view_;
  }

  TensorList parts_;
  bool is_copy_;
  Scratch copy_;
  TensorView view_;
};

void check_tensors(Operation operation, TensorList x, TensorList out) {
  const std::string_view name = name_of(operation);
  const DType dtype = (x.empty() ? out : x).front().dtype;
  for (const TensorList list : {x, out}) {
    for (const TensorView& tensor : list) {
      check_on_cpu(name, "a tensor", tensor);
      if (tensor.dtype == dtype) continue;
      fail("{}: the tensors must have one dtype, not {} and {}", name, name_of(dtype),
           name_of(tensor.dtype));
    }
  }
  for (const TensorView& tensor : out) check_output(name, tensor, tensor.shape, dtype);
}

// Runs this rank's checks. If they fail, the others hear of it.
template <typename Checks>
void check_before(const Group& group, const Checks& checks) {
  try {
    checks();
  } catch (const Error& error) {
    group.refuse(error.what());
  }
}

void run_flat(const Group& group, Operation operation, TensorList x, TensorList out, int root,
              CollectiveOptions& options) {
  std::optional<Flat> input;
  std::optional<Flat> output;
  check_before(group, [&] {
    input.emplace(x).read();
    options.out = output.emplace(out).view();
  });
  if (group.collective(operation, input->view(), root, options)) output->write_back();
}

std::vector<int64_t> elements_for_each_rank(const TensorView& whole, std::span<const int64_t> rows,
                                            int ranks) {
  if (whole.shape.empty()) fail("all_to_all: a scalar has no rows to divide");
  const int64_t total = whole.shape[0];
  if (rows.empty() && total % ranks != 0) {
    fail("all_to_all: {} rows do not divide among {} ranks", total, ranks);
  }
  if (rows.empty()) return std::vector<int64_t>(ranks, whole.size() / ranks);
  if (const int64_t sum = check_counts("all_to_all", "a split", rows, ranks); sum != total) {
    fail("all_to_all: a split adds up to {} but its tensor has {} rows", sum, total);
  }
  std::vector<int64_t> counts(rows.begin(), rows.end());
  for (int64_t& count : counts) count *= whole.size() / std::max<int64_t>(total, 1);
  return counts;
}

// As messages, which need no copy to join the parts, nor sizes that all ranks know. A list of one
// goes to or comes from the root.
void exchange(const Group& group, Operation operation, TensorList x, TensorList out, int root) {
  const auto index_of = [&](TensorList list, int peer) {
    return std::ssize(list) == group.size() ? peer : list.size() == 1 && peer == root ? 0 : -1;
  };
  // This checks that all make the same call.
  const TensorView nothing(nullptr, DType::uint8, {0});
  group.collective(operation, nothing, root, {.out = nothing});

  const int rank = group.rank();
  std::vector<Transfer> transfers;
  for (int peer = 0; peer < group.size(); ++peer) {
    if (peer == rank) continue;
    if (const int i = index_of(x, peer); i >= 0) transfers.push_back({Transfer::send, x[i], peer});
    if (const int i = index_of(out, peer); i >= 0) {
      transfers.push_back({Transfer::recv, out[i], peer});
    }
  }
  const bool has_own_part = operation == all_to_all || rank == root;
  const TensorView& own = has_own_part ? x[index_of(x, rank)] : nothing;
  const TensorView& own_out = has_own_part ? out[index_of(out, rank)] : nothing;
  if (own.size() != own_out.size()) {
    group.refuse(fmt::format("{}: this rank's own part has {} values, but its output has {}",
                             name_of(operation), own.size(), own_out.size()));
  }
  // A receive may write over the own part, and that may be written over what is to be sent.
  const bool is_in_the_way = std::any_of(
      out.begin(), out.end(), [&](const TensorView& each) { return may_overlap(own, each); });
  Scratch copy;
  TensorView values = own;
  if (is_in_the_way || !own.is_dense()) kernels::reorder(own, values = dense_like(own, copy));
  group.batch_send_recv(transfers);
  copy_elements(dense_at(own_out, values.data), own_out);
  group.barrier();  // so that senders hear of a size that was wrong
}

}  // namespace

void flat_collective(const Group& group, Operation operation, const TensorView& x, int root,
                     CollectiveOptions options) {
  const TensorView out = options.out.value();
  std::vector<int64_t> sent;
  std::vector<int64_t> received;
  check_before(group, [&] {
    check_tensors(operation, {&x, 1}, {&out, 1});
    if (operation != all_to_all) return;
    options.send_counts = sent = elements_for_each_rank(x, options.send_counts, group.size());
    options.recv_counts = received = elements_for_each_rank(out, options.recv_counts, group.size());
  });
  run_flat(group, operation, {&x, 1}, {&out, 1}, root, options);
}

void list_collective(const Group& group, Operation operation, TensorList x, TensorList out,
                     int root, ReduceOp op) {
  check_before(group, [&] {
    const auto check_length = [&](TensorList& list, bool has_all_parts) {
      if (has_all_parts && is_rooted(operation) && group.rank() != root) {
        list = {};
      } else if (has_all_parts && std::ssize(list) != group.size()) {
        fail("{}: the list has {} tensors for {} ranks", name_of(operation), list.size(),
             group.size());
      } else if (!has_all_parts && list.size() != 1) {
        fail("{}: each rank passes one tensor, not {}", name_of(operation), list.size());
      }
    };
    check_length(x, operation != all_gather && operation != gather);
    check_length(out, operation != reduce_scatter && operation != scatter);
    check_tensors(operation, x, out);
  });
  if (operation != all_gather && operation != reduce_scatter) {
    return exchange(group, operation, x, out, root);
  }
  std::vector<int64_t> counts;
  for (const TensorView& part : operation == all_gather ? out : x) counts.push_back(part.size());
  CollectiveOptions options{.op = op, .counts = counts};
  run_flat(group, operation, x, out, root, options);
}

}  // namespace plait
