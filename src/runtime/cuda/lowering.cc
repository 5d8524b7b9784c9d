#include "runtime/cuda/lowering.h"

#include <algorithm>
#include <deque>
#include <map>
#include <optional>

#include "core/fail.h"

namespace plait::cuda {
namespace {

using Step = Program::Step;

// A record, by its place among its rank's operations.
struct Point {
  int rank = 0;
  int stream = 0;
  int place = 0;
};

class Lowering {
 public:
  explicit Lowering(const ProvedSchedule& proof) {
    for (int rank = 0; rank < proof.schedule().goal.ranks; ++rank) {
      const Program& program = lowered_.emplace_back(Lowered{Program(proof, rank)}).program;
      ranks_.push_back({.queues = std::vector<QueueState>(program.queues.size()),
                        .deliveries = std::vector<std::optional<Point>>(program.receives.size())});
      record(rank, kCallerStream);
    }
  }

  // Time goes in ticks. In each, a queue does one matmul and all else that it can, and then each
  // pair of ranks has one transfer. That puts a tile's transfer beside the next tile's matmul.
  std::vector<Lowered> run() {
    for (bool has_moved = true; has_moved; ++tick_) {
      has_moved = false;
      while (advance_all()) has_moved = true;
      has_moved |= exchange();
    }
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) join(rank);
    number_marks();
    return std::move(lowered_);
  }

 private:
  struct QueueState {
    size_t next = 0;
    int last_matmul = -1;         // its tick
    std::map<int, Point> raised;  // by the flag's value
  };
  struct RankState {
    std::vector<QueueState> queues;
    std::vector<std::optional<Point>> deliveries;
    std::array<int, kStreamCount> last{-1, -1, -1};  // each stream's last operation
    std::array<std::optional<Point>, kStreamCount> last_raised;
    // The latest record that a stream has waited for, by that stream, the peer and its stream.
    std::map<std::array<int, 3>, int> awaited;
  };
  struct Send {
    int transfer;
    Point after;
  };

  void push(int rank, StreamOp operation) {
    std::vector<StreamOp>& operations = lowered_[rank].operations;
    int& last = ranks_[rank].last[operation.stream];
    if (last < 0 && operation.stream != kCallerStream) {
      operations.push_back({.kind = StreamOp::wait, .stream = operation.stream, .peer = rank});
    }
    last = static_cast<int>(operations.size());
    operations.push_back(std::move(operation));
  }

  Point record(int rank, int stream) {
    const int& last = ranks_[rank].last[stream];
    if (last < 0 || lowered_[rank].operations[last].kind != StreamOp::record) {
      push(rank, {.kind = StreamOp::record, .stream = stream});
    }
    return {rank, stream, last};
  }

  // Until the marks are numbered, a wait names its record's place.
  void wait(int rank, int stream, const Point& point) {
    if (point.rank == rank && point.stream == stream) return;
    int& latest =
        ranks_[rank].awaited.try_emplace({stream, point.rank, point.stream}, -1).first->second;
    if (latest >= point.place) return;
    latest = point.place;
    push(rank, {.kind = StreamOp::wait, .stream = stream, .peer = point.rank, .mark = point.place});
  }

  // CUDA cannot see that a peer's signal may depend on ours, so in a graph it could put the wait
  // for the one before the other. An event that it does see rules that out.
  void follow_own_signals(int rank, int stream) {
    for (const std::optional<Point>& raised : ranks_[rank].last_raised) {
      if (raised) wait(rank, stream, *raised);
    }
  }

  // Returns false if the step has to wait.
  bool take(int rank, int queue, const Step& step) {
    QueueState& state = ranks_[rank].queues[queue];
    const int stream = queue == 0 ? kCallerStream : kSideStream;
    switch (step.kind) {
      case Step::matmul:
        if (state.last_matmul == tick_) return false;
        state.last_matmul = tick_;
        [[fallthrough]];
      case Step::copy:
      case Step::unload:
      case Step::reduce:
        push(rank, {.kind = StreamOp::work, .stream = stream, .step = step});
        break;
      case Step::raise:
        ranks_[rank].last_raised[stream] =
            state.raised.emplace(step.index, record(rank, stream)).first->second;
        break;
      case Step::await_flag: {
        const std::map<int, Point>& raised = ranks_[step.peer].queues[step.queue].raised;
        const auto found = raised.lower_bound(step.index);
        if (found == raised.end()) return false;
        if (step.peer != rank) follow_own_signals(rank, stream);
        wait(rank, stream, found->second);
        break;
      }
      case Step::await_arrival:  // a round begins only when the peers have left the last one
      case Step::await_sends:    // no input is lent here
        break;
      case Step::send:
        sends_[{rank, step.peer}].push_back({step.index, record(rank, stream)});
        break;
      case Step::await_recv: {
        const std::optional<Point> delivery = ranks_[rank].deliveries[step.index];
        if (!delivery) return false;
        wait(rank, stream, *delivery);
      }
    }
    return true;
  }

  bool advance_all() {
    bool has_moved = false;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      const auto& queues = lowered_[rank].program.queues;
      for (int queue = 0; queue < std::ssize(queues); ++queue) {
        size_t& next = ranks_[rank].queues[queue].next;
        for (; next < queues[queue].size() && take(rank, queue, queues[queue][next]); ++next) {
          has_moved = true;
        }
      }
    }
    return has_moved;
  }

  // A receive is enqueued with its send, however much later it is needed: it has slots of its own.
  bool exchange() {
    std::map<int, StreamOp> groups;
    for (auto& [pair, waiting] : sends_) {
      if (waiting.empty()) continue;
      const auto [from, to] = pair;
      const Send send = waiting.front();
      waiting.pop_front();
      wait(from, kNetworkStream, send.after);
      groups[from].sends.push_back(send.transfer);
      const int tag = lowered_[from].program.sends[send.transfer].tag;
      const std::vector<Program::Transfer>& receives = lowered_[to].program.receives;
      const auto is_it = [from = from, tag](const Program::Transfer& receive) {
        return receive.peer == from && receive.tag == tag;
      };
      groups[to].receives.push_back(static_cast<int>(
          std::find_if(receives.begin(), receives.end(), is_it) - receives.begin()));
    }
    for (auto& [rank, group] : groups) {
      group.kind = StreamOp::exchange;
      group.stream = kNetworkStream;
      push(rank, group);
      for (const int receive : group.receives) {
        ranks_[rank].deliveries[receive] = record(rank, kNetworkStream);
      }
    }
    return !groups.empty();
  }

  void join(int rank) {
    const auto& queues = lowered_[rank].program.queues;
    for (size_t queue = 0; queue < queues.size(); ++queue) {
      if (ranks_[rank].queues[queue].next == queues[queue].size()) continue;
      fail("run: queue {} of rank {} cannot be put on a stream", queue, rank);
    }
    for (const int stream : {kSideStream, kNetworkStream}) {
      if (ranks_[rank].last[stream] >= 0) wait(rank, kCallerStream, record(rank, stream));
    }
  }

  // Calls body(rank, a wait of that rank, the record that it is for).
  template <typename Body>
  void for_each_wait(const Body& body) {
    for (int rank = 0; rank < std::ssize(lowered_); ++rank) {
      for (StreamOp& wait : lowered_[rank].operations) {
        if (wait.kind == StreamOp::wait) {
          body(rank, wait, lowered_[wait.peer].operations[wait.mark]);
        }
      }
    }
  }

  // Also drops the records that nobody waits for.
  void number_marks() {
    for_each_wait([&](int rank, StreamOp& wait, StreamOp& record) {
      if (wait.peer == rank) {
        record.is_awaited_here = true;
      } else {
        wait.flag = lowered_[rank].flags++;
        record.waiters.push_back({rank, wait.flag});
      }
    });
    const auto is_idle = [](const StreamOp& operation) {
      return operation.kind == StreamOp::record && !operation.is_awaited_here &&
             operation.waiters.empty();
    };
    for (Lowered& rank : lowered_) {
      for (StreamOp& operation : rank.operations) {
        if (operation.kind == StreamOp::record && !is_idle(operation)) {
          operation.mark = rank.marks++;
        }
      }
    }
    for_each_wait([](int, StreamOp& wait, const StreamOp& record) { wait.mark = record.mark; });
    for (Lowered& rank : lowered_) std::erase_if(rank.operations, is_idle);
  }

  std::vector<Lowered> lowered_;
  std::vector<RankState> ranks_;
  std::map<std::pair<int, int>, std::deque<Send>> sends_;  // not yet in a group; by both ranks
  int tick_ = 0;
};

}  // namespace

std::vector<Lowered> lower(const ProvedSchedule& proof) { return Lowering(proof).run(); }

}  // namespace plait::cuda
