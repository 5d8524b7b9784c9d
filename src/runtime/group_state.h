#pragma once

#include <atomic>
#include <memory>
#include <new>

#include "plait/error.h"
#include "platform/memory.h"
#include "runtime/call_form.h"
#include "runtime/mail.h"
#include "runtime/planner.h"

namespace plait {

namespace cuda {
class Links;
}

// All that one rank keeps for one group.
struct GroupState {
  // Such a group says farewell at exit, even if its handles are never dropped.
  static std::shared_ptr<GroupState> make(Members members, Patience patience);
  GroupState(Members members, Patience patience);

  // Runs a call of the user's. Whatever goes wrong in it, the other ranks hear of it.
  template <typename Body>
  auto call(std::string_view name, const Body& body) {
    const Turn turn(*this, name);
    monitor.begin_call(name);
    try {
      return body();
    } catch (...) {
      fail_with_current_error();
    }
  }

  // A round in which every rank gives the same number of words, and gets those of all, in rank
  // order. They are good until the next such round.
  std::span<const int64_t> exchange(const Header& header, std::span<const int64_t> own);

  // Throws if another thread is in a call.
  void close();
  // For a rank that is a thread, whose end the system does not announce as it does a process's.
  void add_child(const std::shared_ptr<GroupState>& child);
  void leave_with_children();

  Members members;
  Monitor monitor;
  Rounds rounds;
  Planner planner;
  Mail mail;
  std::shared_ptr<cuda::Links> gpu;  // from the first call on a GPU

  // Kept between calls, so that a repeated one allocates nothing.
  std::array<CallForm, kOperationCount> forms;
  Extents extents;  // a layer's
  std::vector<Arrays::Place> peer_arrays;
  std::vector<Mail::Letter> letters;
  Workspace input_copy;
  Workspace output_copy;

 private:
  class Turn {
   public:
    Turn(GroupState& group, std::string_view name) : group_(group) {
      if (group.generation_ != fork_generation() ||
          group.is_busy_.exchange(true, std::memory_order_acquire)) {
        group.refuse_turn(name);
      }
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { group_.is_busy_.store(false, std::memory_order_release); }

   private:
    GroupState& group_;
  };

  [[noreturn]] void refuse_turn(std::string_view name) const;
  [[noreturn]] void fail_with_current_error();

  int generation_ = fork_generation();
  std::atomic<bool> is_busy_ = false;
  // Shared by all that descend from one group, so that none depends on its parent's life.
  using Family = std::vector<std::weak_ptr<GroupState>>;
  std::shared_ptr<Family> family_ = std::make_shared<Family>();
  std::optional<Executor> exchanger_;
  Extents exchange_extents_;
  std::vector<int64_t> exchanged_;
};

}  // namespace plait
