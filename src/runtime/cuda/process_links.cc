#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <optional>

#include "core/fail.h"
#include "runtime/cuda/stream_executor.h"
#include "runtime/cuda/watchdog.h"

namespace plait::cuda {
namespace {

// What each rank tells the others.
struct Card {
  GpuIdentity gpu;
  SharedAddress window;
  int64_t flags;  // their place in the heap
  NetworkName network;
};
constexpr size_t kCardWords = sizeof(Card) / sizeof(int64_t);

// CUDA leaves it undefined to free memory that another process still has open, and no rank knows
// when its peers are done. So a process keeps its windows, and later groups use them again.
class Windows {
 public:
  static Windows& instance() {
    static auto* const windows = new Windows;
    return *windows;
  }

  void* take(int device) {
    const std::lock_guard lock(mutex_);
    if (const auto spare = spare_.extract(device)) return spare.mapped();
    return all_.emplace_back(driver().allocate(device, kWindowBytes)).get();
  }

  void give_back(int device, void* window) {
    const std::lock_guard lock(mutex_);
    spare_.emplace(device, window);
  }

 private:
  std::mutex mutex_;
  std::vector<Handle> all_;
  std::multimap<int, void*> spare_;
};

class ProcessLinks final : public Links {
 public:
  ProcessLinks(GroupState& group, const Header& header, int device)
      : Links(group, device),
        members_(group.members),
        index_(members_.index_on_host[members_.rank]),
        own_flags_(members_.heap->allocate(sizeof(Flags))),
        flags_(members_.size()) {
    if (members_.local.size() > kMaxGpusOfHost) {
      fail("a host can have {} ranks on GPUs, not {}", kMaxGpusOfHost, members_.local.size());
    }
    auto& flags = *new (own_flags_.get()) Flags{};
    flags.has_ended.fill(1);
    windows_[members_.rank] = static_cast<std::byte*>(Windows::instance().take(device));
    const std::vector<Card> cards = exchange_cards(header);
    for (const int peer : members_.local) link(peer, cards);
    if (!members_.remote.empty()) {
      network_ = driver().join(cards.front().network, members_.rank, members_.size(), device);
      await_network();
    }
    watchdog_.emplace(group, flags, network_.get());
  }

  ~ProcessLinks() override { finish(); }

  // Waits until no peer reads this rank's window, which ends with its process.
  void finish() noexcept {
    if (is_finished_.exchange(true)) return;
    try {
      begin_round({device(), side_stream(kSideStream)}, /*goes_on=*/false);
    } catch (const Error&) {
      return;  // as for drain
    }
    if (drain() && watchdog_->cause() == nullptr && !members_.segment->board().has_failure) {
      Windows::instance().give_back(device(), windows_[members_.rank]);
    }
    watchdog_.reset();
  }

  Handle begin_call(Stream /*stream*/, int64_t /*window_bytes*/) override {
    if (is_finished_) fail("the process is exiting");
    if (const std::string* cause = watchdog_->cause()) group_.monitor.fail_call(*cause);
    return nullptr;
  }

  void begin_round(Stream stream) override { begin_round(stream, true); }

  void end_round(Stream stream) override {
    Flags& own = *flags_[members_.rank];
    for (const int peer : members_.local) {
      if (peer != members_.rank) take(own.has_begun[members_.index_on_host[peer]]);
    }
    write(own.state, Flags::idle);
    for (const int peer : members_.local) write(flags_[peer]->has_ended[index_], 1);
    flush(stream);
  }

  void record(const StreamOp& record, Stream stream) override {
    Links::record(record, stream);
    for (const auto [rank, flag] : record.waiters) write(flags_[rank]->signals[flag], 1);
    flush(stream);
  }

  void wait(const StreamOp& wait, Stream stream) override {
    if (wait.peer == members_.rank) return Links::wait(wait, stream);
    take(flags_[members_.rank]->signals[wait.flag]);
    flush(stream);
  }

  void exchange(std::span<const Parcel> parcels, Stream stream) override {
    network_->exchange(parcels, stream);
    await_network();
  }

 private:
  std::vector<Card> exchange_cards(const Header& header) {
    const bool names_network = members_.rank == 0 && !members_.remote.empty();
    const Card own{driver().identity(device()), driver().share(device(), windows_[members_.rank]),
                   members_.heap->offset_of(own_flags_.get(), sizeof(Flags)).value(),
                   names_network ? driver().name_network() : NetworkName{}};
    const auto words = std::bit_cast<std::array<int64_t, kCardWords>>(own);
    std::vector<Card> cards(members_.size());
    std::memcpy(cards.data(), group_.exchange(header, words).data(), cards.size() * sizeof(Card));
    // A wait that CUDA's scheduler cannot see may keep the peer from ever running.
    for (int a = 0; a < members_.size(); ++a) {
      for (int b = 0; b < a; ++b) {
        if (cards[a].gpu != cards[b].gpu) continue;
        group_.monitor.fail_call(
            fmt::format("ranks {} and {} are processes on one GPU; give each its own, or share one "
                        "through spawn",
                        b, a));
      }
    }
    return cards;
  }

  void link(int peer, const std::vector<Card>& cards) {
    const auto keep = [&](Handle handle) {
      return mappings_.emplace_back(std::move(handle)).get();
    };
    flags_[peer] = static_cast<Flags*>(keep(
        driver().map_host(device(), members_.heap->address_of(cards[peer].flags), sizeof(Flags))));
    if (peer == members_.rank) return;
    windows_[peer] = static_cast<std::byte*>(keep(driver().open(device(), cards[peer].window)));
  }

  // NCCL connects a pair of ranks at their first transfer, so this may wait for peers.
  void await_network() {
    const auto awaited = [&] { return members_.remote; };
    group_.monitor.wait_until([&] { return network_->is_ready(); }, {awaited, true});
  }

  // This rank's last round may be on another stream, so it counts as a peer's does.
  void begin_round(Stream stream, bool goes_on) {
    Flags& own = *flags_[members_.rank];
    take(own.has_ended[index_]);
    write(own.state, Flags::in_round);
    for (const int peer : members_.local) {
      if (peer != members_.rank) take(own.has_ended[members_.index_on_host[peer]]);
    }
    for (const int peer : members_.local) {
      if (peer != members_.rank && goes_on) write(flags_[peer]->has_begun[index_], 1);
    }
    flush(stream);
  }

  // The flags are at the GPU's addresses, which the host does not touch.
  void write(uint32_t& flag, uint32_t value) { batch_.push_back({FlagOp::write, &flag, value}); }
  void take(uint32_t& flag) {
    batch_.push_back({FlagOp::wait, &flag, 1});
    write(flag, 0);
  }
  void flush(Stream stream) {
    const std::vector<FlagOp> batch = std::exchange(batch_, {});
    for (size_t first = 0; first < batch.size(); first += kMaxFlagOps) {
      const size_t count = std::min<size_t>(kMaxFlagOps, batch.size() - first);
      driver().apply({&batch[first], count}, stream);
    }
  }

  const Members& members_;
  int index_;
  std::shared_ptr<void> own_flags_;
  std::vector<Handle> mappings_;
  std::vector<Flags*> flags_;  // by rank
  std::vector<FlagOp> batch_;
  std::unique_ptr<Network> network_;
  std::optional<Watchdog> watchdog_;
  std::atomic<bool> is_finished_ = false;
};

// Registered after CUDA has started, this runs before CUDA shuts down.
void finish_at_exit(const std::shared_ptr<ProcessLinks>& links) {
  static std::mutex mutex;
  static std::vector<std::pair<int, std::weak_ptr<ProcessLinks>>> all;
  [[maybe_unused]] static const int registered = std::atexit([] {
    for (const auto& [generation, weak] : all) {
      if (const auto open = weak.lock(); open && generation == fork_generation()) open->finish();
    }
  });
  const std::lock_guard lock(mutex);
  std::erase_if(all, [](const auto& entry) { return entry.second.expired(); });
  all.emplace_back(fork_generation(), links);
}

}  // namespace

std::shared_ptr<Links> link_processes(GroupState& group, const Header& header, int device) {
  // A forked child has neither the GPU nor the watchdog's thread.
  const std::shared_ptr<ProcessLinks> links(new ProcessLinks(group, header, device),
                                            [generation = fork_generation()](ProcessLinks* own) {
                                              if (generation == fork_generation()) delete own;
                                            });
  finish_at_exit(links);
  return links;
}

}  // namespace plait::cuda
