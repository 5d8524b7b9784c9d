#pragma once

#include <list>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "plait/machine.h"
#include "runtime/executor.h"

namespace plait {

namespace cuda {
class StreamExecutor;
}

// A proved schedule, ready to run on this rank.
struct Routine {
  ProvedSchedule proof;
  Executor executor;
  // The same tasks are proved with the output over the input too, so each rank may run either way.
  bool is_right_in_place = false;
  std::shared_ptr<cuda::StreamExecutor> on_gpu;  // made on first use
};

// Which of all the ranks' arrays their peers can reach.
enum class Sharing : uint8_t { none, inputs, all };

// What a call needs of a schedule. All ranks must ask for the same.
struct Need {
  bool operator==(const Need&) const = default;

  Operation operation = Operation::barrier;
  Sharing sharing = Sharing::none;
  bool any_in_place = false;  // matters only with sharing; a rank alone can copy its input aside
  bool narrows = false;       // partial sums travel in a narrow type
  bool gather_inner = true;
  int root = 0;
  int team = 1;
  bool on_gpu = false;
};

// Chooses a call's schedule, proves it, and keeps it. All of an operation's candidates are proved
// at its first call, so no later size needs a proof.
class Planner {
 public:
  Planner(const Members& members, Rounds& rounds, Monitor& monitor);

  // Both last as long as the planner.
  struct Choice {
    Routine* routine = nullptr;
    const std::string* reason = nullptr;  // null if the caller chose
  };

  // The named algorithm, or with no name the one that the cost model expects to be fastest.
  Routine& choose(const Need& need, const Extents& extents, std::string_view algorithm);
  const Choice& last_choice() const { return last_; }
  Routine& choose_again(const Choice& choice) { return *(last_ = choice).routine; }
  // A user's schedule, proved again if the group's hosts are not the ones that it was proved for.
  // Returns it with a digest of its tasks.
  std::pair<Routine&, uint64_t> adopt(const ProvedSchedule& proof);

  // How much of the window a collective's round is to use.
  int64_t round_bytes() const;

  // The last choice and its reason.
  std::string explain() const;
  int64_t proofs() const { return proofs_; }

 private:
  // Sizes to the nearest power of two: the longest block, and each format's row.
  using SizeClass = std::array<uint8_t, 1 + kFormatCount>;
  struct Verdict {
    Routine* routine = nullptr;
    std::string reason;
  };
  struct Menu {
    Need need;
    std::vector<Routine*> candidates;
    std::map<SizeClass, Verdict> verdicts;
  };
  struct Adopted {
    ProvedSchedule given;
    Routine routine;
    uint64_t digest;
  };

  Goal goal_for(const Need& need, bool shared) const;
  Menu& menu_for(const Need& need);
  Routine& routine_for(const Need& need, std::string_view algorithm);
  Routine& built_in(const Goal& goal, std::string_view algorithm);
  Routine make_routine(ProvedSchedule proof);
  Verdict compare(const Menu& menu, const SizeClass& size, int64_t round_bytes) const;

  const Members& members_;
  Rounds& rounds_;
  Monitor& monitor_;
  Machine machine_;
  std::list<Routine> routines_;
  std::vector<std::pair<std::pair<Need, std::string>, Routine*>> named_;
  std::list<Menu> menus_;       // the last used first
  std::list<Adopted> adopted_;  // likewise
  Choice last_;
  int64_t proofs_ = 0;
};

}  // namespace plait
