#include "algorithms/holdings.h"

namespace plait {

Holdings::Holdings(Goal goal)
    : schedule_(std::move(goal)), limits_(schedule_.goal), flows_(flows_of(schedule_)) {
  for (int flow = 0; flow < std::ssize(flows_); ++flow) {
    for (const Slice& term : flows_[flow].terms) held_[{term.rank, flow}] = term;
  }
}

Slice Holdings::add_bundle(int rank, int sender, const std::vector<Transfer>& transfers) {
  limits_.add_chunks(std::ssize(transfers));
  Slice bundle{.count = 0};
  for (const Transfer& transfer : transfers) {
    const Slice chunk = schedule_.add_scratch(rank, held_.at({sender, transfer.flow}));
    if (bundle.count++ == 0) bundle = chunk;
  }
  return bundle;
}

void Holdings::end_step() {
  std::vector<Slice> arrivals;
  for (const auto& [pair, transfers] : transfers_) {
    const auto [from, to] = pair;
    arrivals.push_back(add_bundle(to, from, transfers));
    Slice bundle = held_.at({from, transfers.front().flow});
    if (transfers.size() > 1) {
      bundle = add_bundle(from, from, transfers);
      for (int i = 0; i < bundle.count; ++i) {
        schedule_.queue(from).copy(held_.at({from, transfers[i].flow}), {bundle.at(i)});
      }
    }
    schedule_.queue(from).send(bundle, to);
  }
  const Slice* arrival = arrivals.data();
  for (const auto& [pair, transfers] : transfers_) {
    const auto [from, to] = pair;
    schedule_.queue(to).recv(*arrival, from);
    for (int i = 0; i < arrival->count; ++i) {
      Slice value = arrival->at(i);
      Slice& held = held_[{to, transfers[i].flow}];
      if (transfers[i].adds) {
        value = schedule_.add_scratch(to, held, Format::partial);
        schedule_.queue(to).reduce({held, arrival->at(i)}, {value});
      }
      held = value;
    }
    ++arrival;
  }
  transfers_.clear();
}

void Holdings::complete(int rank, int flow) {
  Slice& held = held_.at({rank, flow});
  const Slice value = schedule_.add_scratch(rank, held, Format::output);
  schedule_.queue(rank).reduce({held}, {value}, /*epilogue=*/true);
  held = value;
}

Schedule Holdings::finish() {
  for (int flow = 0; flow < std::ssize(flows_); ++flow) {
    for (const Slice& result : flows_[flow].results) {
      schedule_.queue(result.rank).copy(held_.at({result.rank, flow}), {result});
    }
  }
  return std::move(schedule_);
}

}  // namespace plait
