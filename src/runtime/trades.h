#pragma once

#include <map>
#include <tuple>

#include "plait/schedule.h"

namespace plait {

// A place in a rank's window, among those of one format.
struct Slot {
  bool operator<(const Slot& other) const {
    return std::tie(rank, format, index) < std::tie(other.rank, other.format, other.index);
  }

  int rank = 0;
  Format format = Format::input;
  int index = 0;
};

// Pairs the slots that two ranks fill for each other, which trade places each time that their half
// of the window comes round. A rank then writes the lines that it read last, and that its cache
// still holds. Fetching them back from the reader would cost more than the transfer itself.
class Trades {
 public:
  void note_use(const Slot& slot, int user, bool writes) {
    if (user == slot.rank) return;
    int& reader = readers_.try_emplace(slot, user).first->second;
    if (writes || reader != user) reader = kSeveral;
  }

  // Both ways round, for the slots that have a partner.
  std::map<Slot, Slot> partners() const {
    std::map<Slot, Slot> partners;
    std::multimap<std::tuple<int, int, Format>, Slot> waiting;  // by owner and reader
    for (const auto& [slot, reader] : readers_) {
      const std::tuple opposite(reader, slot.rank, slot.format);
      const auto found = waiting.lower_bound(opposite);
      if (found == waiting.end() || found->first != opposite) {
        waiting.emplace(std::tuple(slot.rank, reader, slot.format), slot);
        continue;
      }
      partners.insert({{slot, found->second}, {found->second, slot}});
      waiting.erase(found);
    }
    return partners;
  }

  // Whether just one other rank reads the slot.
  bool has_one_reader(const Slot& slot) const {
    const auto found = readers_.find(slot);
    return found != readers_.end() && found->second != kSeveral;
  }

 private:
  static constexpr int kSeveral = -1;

  std::map<Slot, int> readers_;
};

}  // namespace plait
