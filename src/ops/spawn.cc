#include <condition_variable>
#include <mutex>
#include <thread>

#include "ops/group_options.h"
#include "platform/parallel.h"
#include "platform/share.h"
#include "runtime/group_state.h"

namespace plait {
namespace {

// What the ranks of one `spawn` share.
class Crew {
 public:
  explicit Crew(int ranks) : running_(ranks) {}

  // Only the first counts: the later ones are mostly its echoes.
  void note_failure(std::exception_ptr failure) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = std::move(failure);
  }

  void note_end() {
    const std::lock_guard lock(mutex_);
    --running_;
    ended_.notify_all();
  }

  // The ranks' waits end on an interrupt too, but only this thread can ask whether there is one.
  void await_end(const std::function<void()>& check_interrupt) {
    const std::chrono::duration<double> interval(kWatchSeconds);
    std::unique_lock lock(mutex_);
    while (!ended_.wait_for(lock, interval, [&] { return running_ == 0; })) {
      if (*is_stopped) continue;
      lock.unlock();
      try {
        check_interrupt();
      } catch (...) {
        stop(std::current_exception());
      }
      lock.lock();
    }
  }

  void stop(std::exception_ptr cause) {
    const std::lock_guard lock(mutex_);
    std::swap(failure_, cause);
    *is_stopped = true;
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  // A group may outlive the call.
  const std::shared_ptr<std::atomic<bool>> is_stopped = std::make_shared<std::atomic<bool>>(false);

 private:
  std::mutex mutex_;
  std::condition_variable ended_;
  int running_;
  std::exception_ptr failure_;
};

void settle_on_cores(int rank, int ranks) {
  const std::vector<Core> share = share_of_cores(host_topology(), rank, ranks);
  bind_to(share);
  become_thread_rank(default_threads(threads_for(share, ranks)));
}

}  // namespace

void spawn(int ranks, const std::function<void(const Group&)>& body, const GroupOptions& options) {
  if (ranks < 1 || ranks > kMaxRanksOfHost) {
    fail("spawn: the number of ranks must be from 1 to {}, not {}", kMaxRanksOfHost, ranks);
  }
  const Patience outer = patience_of("spawn", options);
  const auto segment = std::make_shared<Segment>(ranks, ranks > usable_cores());
  Crew crew(ranks);
  const Patience patience{outer.timeout, [is_stopped = crew.is_stopped] {
                            if (*is_stopped) fail("spawn: it was interrupted");
                          }};
  std::vector<std::shared_ptr<GroupState>> states;
  for (int rank = 0; rank < ranks; ++rank) {
    Members members(rank, std::vector<int>(ranks));
    members.segment = segment;
    states.push_back(GroupState::make(std::move(members), patience));
  }
  const auto end_rank = [&](int rank) {
    states[rank]->leave_with_children();
    crew.note_end();
  };
  const auto run_rank = [&](int rank) {
    try {
      settle_on_cores(rank, ranks);
      body(Group(states[rank]));
    } catch (...) {
      crew.note_failure(std::current_exception());
    }
    end_rank(rank);
  };
  {
    std::vector<std::jthread> threads;
    for (int rank = 0; rank < ranks; ++rank) {
      try {
        threads.emplace_back(run_rank, rank);
      } catch (const std::system_error& error) {
        crew.stop(std::make_exception_ptr(
            Error(fmt::format("spawn: could not start rank {}: {}", rank, error.what()))));
        end_rank(rank);
      }
    }
    crew.await_end(outer.check);
  }
  crew.rethrow();
}

}  // namespace plait
