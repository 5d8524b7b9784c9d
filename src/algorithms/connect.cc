#include "algorithms/connect.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "schedule/goal.h"

namespace plait {
namespace {

// A rank, a queue and a step. Inputs count as made at step -1 of queue 0.
using Place = std::tuple<int, int, int>;

// What has to follow the task that makes some chunks.
struct Sequel {
  Queue sends;
  Queue copies;
  int tag = -1;  // of its signal, if anybody waits for one
};

class Connector {
 public:
  explicit Connector(Schedule& schedule) : schedule_(schedule), tags_used_(schedule.goal.ranks) {}

  void run() {
    const std::vector<Place> places = places_by_step();
    for (const Place& place : places) {
      for (const Slice& destination : task_at(place).destinations) {
        if (destination.buffer == Buffer::scratch) {
          makers_[{destination.rank, destination.index}] = place;
        } else if (destination.rank != std::get<0>(place)) {
          guests_.emplace(std::get<0>(place), destination.rank);
        }
      }
    }
    for (const Place& place : places) {
      for (Slice& source : task_at(place).sources) source = deliver(source, place);
    }
    for (int rank = 0; rank < schedule_.goal.ranks; ++rank) {
      schedule_.queue(rank);
      for (int queue = 0; queue < std::ssize(schedule_.ranks[rank].queues); ++queue) {
        rewrite(rank, queue);
      }
    }
    see_guests_out();
  }

 private:
  Task& task_at(const Place& place) {
    const auto [rank, queue, step] = place;
    return schedule_.ranks[rank].queues[queue].tasks[step];
  }

  // Early steps first, so that what is needed first is sent first.
  std::vector<Place> places_by_step() const {
    std::vector<Place> places;
    for (int rank = 0; rank < schedule_.goal.ranks; ++rank) {
      const std::vector<Queue>& queues = schedule_.ranks[rank].queues;
      for (int queue = 0; queue < std::ssize(queues); ++queue) {
        for (int step = 0; step < std::ssize(queues[queue].tasks); ++step) {
          places.emplace_back(rank, queue, step);
        }
      }
    }
    std::stable_sort(places.begin(), places.end(), [](const Place& a, const Place& b) {
      return std::get<2>(a) < std::get<2>(b);
    });
    return places;
  }

  // Returns what the task at `reader` is to read in place of `source`.
  Slice deliver(const Slice& source, const Place& reader) {
    const auto [rank, queue, step] = reader;
    const int owner = source.rank;
    const bool is_input = source.buffer == Buffer::input;
    const Place maker = is_input ? Place{owner, 0, -1} : makers_.at({owner, source.index});
    if (owner == rank && (is_input || std::get<1>(maker) == queue)) return source;
    if (host_of(schedule_.goal, owner) != host_of(schedule_.goal, rank)) {
      // With a channel each, messages may be taken in any order and no sender blocks.
      const int channel = channels_used_[{owner, rank}]++;
      sequels_[maker].sends.send(source, rank, channel);
      return message(owner, 1, channel);
    }
    if (is_input && schedule_.goal.shared_arrays) {
      guests_.emplace(rank, owner);
      return source;
    }
    Sequel& sequel = sequels_[maker];
    if (sequel.tag < 0) sequel.tag = tags_used_[owner]++;
    if (awaited_.emplace(rank, queue, owner, sequel.tag).second) {
      waits_[reader].wait(owner, sequel.tag);
    }
    if (!is_input) return source;
    const auto [staged, is_new] = staged_.try_emplace({owner, source.index});
    if (is_new) {
      staged->second = schedule_.add_scratch(owner, source);
      sequel.copies.copy(source, {staged->second});
    }
    return staged->second;
  }

  void rewrite(int rank, int index) {
    Queue& queue = schedule_.ranks[rank].queues[index];
    std::vector<Task> work = std::exchange(queue.tasks, {});
    const auto append = [&](Queue& more) {
      std::move(more.tasks.begin(), more.tasks.end(), std::back_inserter(queue.tasks));
    };
    for (int step = -1; step < std::ssize(work); ++step) {
      const Place place{rank, index, step};
      if (const auto waits = waits_.find(place); waits != waits_.end()) append(waits->second);
      if (step >= 0) queue.tasks.push_back(std::move(work[step]));
      if (const auto sequel = sequels_.find(place); sequel != sequels_.end()) {
        append(sequel->second.sends);
        append(sequel->second.copies);
        if (sequel->second.tag >= 0) queue.signal(sequel->second.tag);
      }
    }
  }

  // A rank stays in the call until its peers are done with its arrays, as they are once their
  // first queue ends: only that one touches a peer's array.
  void see_guests_out() {
    int last_guest = -1;
    for (const auto& [guest, owner] : guests_) {
      if (guest != std::exchange(last_guest, guest)) {
        schedule_.queue(guest).signal(tags_used_[guest]);
      }
    }
    for (const auto& [guest, owner] : guests_) {
      schedule_.queue(owner).wait(guest, tags_used_[guest]);
    }
  }

  Schedule& schedule_;
  std::vector<int> tags_used_;
  std::map<std::pair<int, int>, Place> makers_;       // by rank and scratch chunk
  std::map<std::pair<int, int>, Slice> staged_;       // by rank and input chunk
  std::map<std::pair<int, int>, int> channels_used_;  // by sender and receiver
  std::map<Place, Sequel> sequels_;
  std::map<Place, Queue> waits_;
  std::set<std::tuple<int, int, int, int>> awaited_;  // rank, queue, peer and tag
  std::set<std::pair<int, int>> guests_;              // a rank, and one whose arrays it touches
};

}  // namespace

Schedule connect(Schedule dataflow) {
  Connector(dataflow).run();
  return dataflow;
}

}  // namespace plait
