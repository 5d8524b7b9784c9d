#pragma once

#include <unistd.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <future>
#include <map>
#include <mutex>
#include <string>
#include <tuple>
#include <vector>

#include "plait/launch.h"

namespace plait::testing {

// Stands for a network between threads. Bytes move only when the receiver polls, so a sender that
// reuses its buffer too early shows.
class MemoryTransport final : public Transport {
 public:
  struct Posting {
    void* data;
    int64_t bytes;
    bool* done;
    std::shared_ptr<bool> is_taken;
  };
  struct Network {
    std::mutex mutex;
    size_t members = 0;  // that have taken it from its parent
    std::map<std::tuple<int, int, int>, std::deque<Posting>> sends;  // by sender, receiver and tag
    std::map<std::pair<std::vector<int>, int>, std::shared_ptr<Network>> children;
    std::vector<std::shared_ptr<void>> buffers;
  };

  MemoryTransport(std::shared_ptr<Network> network, int rank)
      : network_(std::move(network)), rank_(rank) {}

  void start_send(int peer, int tag, const void* data, int64_t bytes, bool* done) override {
    const std::lock_guard lock(network_->mutex);
    sent_.push_back({const_cast<void*>(data), bytes, done, std::make_shared<bool>()});
    network_->sends[{rank_, peer, tag}].push_back(sent_.back());
  }

  void start_recv(int peer, int tag, void* data, int64_t bytes, bool* done) override {
    receives_.push_back({{peer, rank_, tag}, {data, bytes, done}});
  }

  void poll() override {
    const std::lock_guard lock(network_->mutex);
    std::erase_if(sent_, [](const Posting& send) { return *send.is_taken && (*send.done = true); });
    std::erase_if(receives_, [&](const auto& entry) {
      const auto& [route, receive] = entry;
      std::deque<Posting>& waiting = network_->sends[route];
      if (waiting.empty()) return false;
      if (waiting.front().bytes != receive.bytes) {
        throw std::logic_error("a message's size differs");
      }
      std::memcpy(receive.data, waiting.front().data, receive.bytes);
      *waiting.front().is_taken = true;
      waiting.pop_front();
      return *receive.done = true;
    });
  }

  std::shared_ptr<Transport> split(std::span<const int> ranks) override {
    const std::vector<int> chosen(ranks.begin(), ranks.end());
    const std::lock_guard lock(network_->mutex);
    const auto entry =
        network_->children.try_emplace({chosen, splits_[chosen]++}, std::make_shared<Network>())
            .first;
    const std::shared_ptr<Network> child = entry->second;
    if (++child->members == chosen.size()) network_->children.erase(entry);
    const auto own = std::find(chosen.begin(), chosen.end(), rank_) - chosen.begin();
    return std::make_shared<MemoryTransport>(child, own);
  }

  void close(std::shared_ptr<void> buffers, bool /*failed*/) override {
    const std::lock_guard lock(network_->mutex);
    network_->buffers.push_back(std::move(buffers));
  }

 private:
  std::shared_ptr<Network> network_;
  int rank_;
  std::vector<Posting> sent_;
  std::vector<std::pair<std::tuple<int, int, int>, Posting>> receives_;
  std::map<std::vector<int>, int> splits_;
};

// A letter for each rank's host. The ranks are threads, but meet as processes do and share only
// the arrays from Group::empty.
inline void on_hosts(const std::string& hosts, const std::function<void(const Group&)>& body) {
  static std::atomic<int> jobs = 0;
  Membership common{.size = static_cast<int>(hosts.size()),
                    .job = std::to_string(getpid()) + " " + std::to_string(jobs++)};
  for (const char host : hosts) common.hosts.emplace_back(1, host);
  const auto network = std::make_shared<MemoryTransport::Network>();
  std::vector<std::future<void>> ranks;
  ranks.reserve(hosts.size());
  for (int rank = 0; rank < common.size; ++rank) {
    ranks.push_back(std::async(std::launch::async, [&, rank] {
      Membership own = common;
      own.rank = rank;
      own.transport = std::make_shared<MemoryTransport>(network, rank);
      body(connect(own));
    }));
  }
  for (auto& rank : ranks) rank.get();
}

}  // namespace plait::testing
