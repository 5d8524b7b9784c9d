#include <algorithm>
#include <utility>

#include "core/device.h"
#include "core/fail.h"
#include "core/overlap.h"
#include "kernels/reorder.h"
#include "plait/group.h"
#include "runtime/group_state.h"

namespace plait {
namespace {

// A strided array goes through a dense copy. So does a send whose array is also received into.
bool needs_copy(const Transfer& transfer, std::span<const Transfer> all) {
  if (!transfer.array.is_dense()) return true;
  return transfer.kind == Transfer::send &&
         std::any_of(all.begin(), all.end(), [&](const Transfer& other) {
           return other.kind == Transfer::recv && may_overlap(transfer.array, other.array);
         });
}

void check(std::string_view name, const Members& members, std::span<const Transfer> transfers) {
  int64_t from_self = 0;
  for (const Transfer& transfer : transfers) {
    check_on_cpu(name, "an array", transfer.array);
    if (transfer.peer < 0 || transfer.peer >= members.size()) {
      fail("{}: {} is not one of the group's {} ranks", name, transfer.peer, members.size());
    }
    if (transfer.peer == members.rank) from_self += transfer.kind == Transfer::recv ? 1 : -1;
    if (transfer.kind == Transfer::send) continue;
    check_output(name, transfer.array, transfer.array.shape, transfer.array.dtype);
    for (const Transfer* other = transfers.data(); other != &transfer; ++other) {
      if (other->kind == Transfer::recv && may_overlap(transfer.array, other->array)) {
        fail("{}: the arrays that receive from ranks {} and {} overlap", name, other->peer,
             transfer.peer);
      }
    }
  }
  if (from_self != 0) {
    fail("{}: a rank can send to itself only in a batch that has the matching recv", name);
  }
}

void transfer_all(GroupState& group, std::string_view name, std::span<const Transfer> transfers) {
  group.call(name, [&] {
    check(name, group.members, transfers);
    int64_t copied = 0;
    for (const Transfer& transfer : transfers) {
      if (needs_copy(transfer, transfers)) copied += round_up(transfer.array.bytes(), kCacheLine);
    }
    std::byte* next_copy = group.input_copy.reserve(copied);
    group.letters.clear();
    for (const auto& transfer : transfers) {
      const TensorView& array = transfer.array;
      const bool is_send = transfer.kind == Transfer::send;
      auto* data = array.as<std::byte>();
      if (copied > 0 && needs_copy(transfer, transfers)) {
        data = std::exchange(next_copy, next_copy + round_up(array.bytes(), kCacheLine));
        if (is_send) kernels::reorder(array, {data, array.dtype, array.shape});
      }
      group.letters.push_back(
          {is_send, transfer.peer, data, {array.size(), static_cast<int64_t>(array.dtype)}});
    }
    group.mail.deliver(group.letters);
    for (size_t i = 0; i < transfers.size(); ++i) {
      const TensorView& array = transfers[i].array;
      if (!group.letters[i].is_send && group.letters[i].data != array.data) {
        kernels::reorder({group.letters[i].data, array.dtype, array.shape}, array);
      }
    }
  });
}

}  // namespace

void Group::send(const TensorView& x, int destination) const {
  transfer_all(*state_, "send", std::array{Transfer{Transfer::send, x, destination}});
}

void Group::recv(const TensorView& out, int source) const {
  transfer_all(*state_, "recv", std::array{Transfer{Transfer::recv, out, source}});
}

void Group::batch_send_recv(std::span<const Transfer> transfers) const {
  transfer_all(*state_, "batch_send_recv", transfers);
}

}  // namespace plait
