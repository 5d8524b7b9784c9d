#include "runtime/group_state.h"

#include <cstdlib>
#include <mutex>

#include "core/fail.h"
#include "plait/algorithms.h"
#include "runtime/collective_work.h"

namespace plait {
namespace {

std::mutex family_mutex;

// Remote ranks learn that this one has gone only if it tells them.
void close_at_exit(const std::shared_ptr<GroupState>& group) {
  static std::mutex mutex;
  static std::vector<std::weak_ptr<GroupState>> groups;
  [[maybe_unused]] static const int registered = std::atexit([] {
    for (const auto& weak : groups) {
      try {
        if (const auto open = weak.lock()) open->close();
      } catch (const Error&) {
        // Another thread is still in a call, or this is a forked child: the group is not ours.
      }
    }
  });
  const std::lock_guard lock(mutex);
  std::erase_if(groups, [](const auto& weak) { return weak.expired(); });
  groups.push_back(group);
}

}  // namespace

std::shared_ptr<GroupState> GroupState::make(Members members, Patience patience) {
  auto group = std::make_shared<GroupState>(std::move(members), std::move(patience));
  if (!group->members.remote.empty()) close_at_exit(group);
  return group;
}

GroupState::GroupState(Members members, Patience patience)
    : members(std::move(members)),
      monitor(this->members, std::move(patience)),
      rounds(this->members, monitor),
      planner(this->members, rounds, monitor),
      mail(this->members, monitor, rounds) {}

std::span<const int64_t> GroupState::exchange(const Header& header, std::span<const int64_t> own) {
  if (!exchanger_) {
    const Goal goal{
        .operation = Operation::all_gather, .ranks = members.size(), .hosts = members.hosts};
    exchanger_.emplace(prove(make_schedule(goal, "one_shot")), members.rank, rounds, monitor,
                       members.transport.get());
  }
  exchange_extents_.block_rows.assign(members.size(), std::ssize(own));
  exchange_extents_.row_bytes = {sizeof(int64_t), 0, 0};
  exchanged_.resize(own.size() * members.size());
  const Arrays arrays{{reinterpret_cast<std::byte*>(const_cast<int64_t*>(own.data())),
                       reinterpret_cast<std::byte*>(exchanged_.data())},
                      sizeof(int64_t),
                      sizeof(int64_t)};
  CollectiveWork work({DType::int64, DType::int64, DType::int64});
  exchanger_->run(header, exchange_extents_, arrays, work);
  return exchanged_;
}

void GroupState::close() {
  const Turn turn(*this, "close");
  gpu.reset();
  monitor.leave();
}

void GroupState::add_child(const std::shared_ptr<GroupState>& child) {
  const std::lock_guard lock(family_mutex);
  std::erase_if(*family_, [](const auto& member) { return member.expired(); });
  family_->push_back(child);
  child->family_ = family_;
}

void GroupState::leave_with_children() {
  monitor.leave();
  const std::lock_guard lock(family_mutex);
  for (const auto& member : *family_) {
    if (const auto child = member.lock()) child->monitor.leave();
  }
}

void GroupState::refuse_turn(std::string_view name) const {
  if (generation_ != fork_generation()) {
    fail("{}: this group belongs to the process that this one was forked from", name);
  }
  fail(
      "{}: another thread is in a call on this group; give each thread a group of its own with "
      "split",
      name);
}

void GroupState::fail_with_current_error() {
  if (monitor.is_over()) throw;
  try {
    throw;
  } catch (const Error& error) {
    monitor.refuse(error.what());
  } catch (const std::bad_alloc&) {
    monitor.fail_call(fmt::format("rank {} ran out of memory", members.rank));
  } catch (...) {
    monitor.announce(fmt::format("rank {} failed during its call", members.rank));
    throw;
  }
}

}  // namespace plait
