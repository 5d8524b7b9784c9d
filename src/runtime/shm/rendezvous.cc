#include "runtime/shm/rendezvous.h"

#include <sched.h>

#include <thread>
#include <utility>

#include "core/fail.h"
#include "runtime/shm/socket.h"

namespace plait {
namespace {

struct Hello {
  std::array<char, 32> version{PLAIT_VERSION};
  int rank = 0;
  int size = 0;
  cpu_set_t cpus{};
};

// Empty, with the three files, on success.
using Reply = Cause;

template <typename T>
std::span<std::byte> bytes_of(T& value) {
  return std::as_writable_bytes(std::span(&value, 1));
}

Hello own_hello(const Members& members) {
  Hello hello{.rank = members.rank, .size = members.size()};
  if (sched_getaffinity(0, sizeof(hello.cpus), &hello.cpus) != 0) {
    // Only a host with more CPUs than the set can hold refuses.
    std::memset(&hello.cpus, 0xFF, sizeof(hello.cpus));
  }
  return hello;
}

[[noreturn]] void fail_ended(const std::vector<int>& ranks) {
  fail("{} ended before the group was formed", name_ranks(ranks));
}

class Host {
 public:
  Host(Members& members, const std::string& job)
      : members_(members), listener_(listen_on(job)), sockets_(members.local.size()) {}

  void gather(const Patience& patience, const std::function<std::vector<int>()>& dead_ranks) {
    const Stopwatch watch;
    while (!missing().empty()) {
      if (const auto dead = dead_ranks(); !dead.empty()) fail_ended(dead);
      if (patience.has_run_out(watch)) {
        fail("{} did not join within {} s", name_ranks(missing()), *patience.timeout);
      }
      patience.check();
      listen();
    }
  }

  void welcome() {
    // Once any rank has its reply, it may use the name again.
    listener_ = {};
    const int ranks = static_cast<int>(sockets_.size());
    members_.segment = std::make_shared<Segment>(ranks, ranks > CPU_COUNT(&own_.cpus));
    Descriptor heap_file = make_memory_file(0);
    // All are locked before any rank can look.
    std::vector<Descriptor> lifelines(ranks);
    for (int i = 0; i < ranks; ++i) lifelines[i] = members_.segment->make_lifeline(i);
    Reply reply{};
    for (int i = 1; i < ranks; ++i) {
      const std::array files{members_.segment->file().get(), heap_file.get(), lifelines[i].get()};
      send_packet(sockets_[i], bytes_of(reply), files);
    }
    members_.heap = std::make_shared<Heap>(std::move(heap_file), 0, ranks);
    members_.lifeline = std::move(lifelines[0]);
  }

  void turn_away(std::string_view cause) {
    Reply reply = cause_of(cause);
    while (listener_ && admit()) {
    }
    for (const std::vector<Descriptor>* list : {&sockets_, &strangers_}) {
      for (const Descriptor& socket : *list) {
        if (!socket) continue;
        // Closing a socket with a message unread would discard the reply too.
        Hello unread;
        std::vector<Descriptor> files;
        receive_packet(socket, bytes_of(unread), files);
        send_packet(socket, bytes_of(reply));
      }
    }
  }

 private:
  std::vector<int> missing() const {
    std::vector<int> ranks;
    for (size_t i = 1; i < sockets_.size(); ++i) {
      if (!sockets_[i]) ranks.push_back(members_.local[i]);
    }
    return ranks;
  }

  bool admit() {
    Descriptor socket = try_accept(listener_);
    return socket && strangers_.emplace_back(std::move(socket));
  }

  void listen() {
    std::vector<const Descriptor*> all;
    for (const Descriptor& socket : sockets_) all.push_back(&socket);
    for (const Descriptor& socket : strangers_) all.push_back(&socket);
    all.push_back(&listener_);
    const std::vector<bool> readable = await_readable(all, kWatchSeconds);
    // A rank that has said hello has nothing more to say.
    for (size_t i = 0; i < sockets_.size(); ++i) {
      if (readable[i]) fail_ended({members_.local[i]});
    }
    for (size_t i = 0; i < strangers_.size(); ++i) {
      if (readable[sockets_.size() + i]) greet(strangers_[i]);
    }
    std::erase_if(strangers_, [](const Descriptor& socket) { return !socket; });
    if (readable.back()) admit();
  }

  void greet(Descriptor& socket) {
    Hello hello;
    std::vector<Descriptor> files;
    if (!receive_packet(socket, bytes_of(hello), files)) {
      socket = {};
      return;
    }
    if (hello.version != own_.version) {
      fail("rank {} runs Plait {:.31} but rank {} runs {}", hello.rank, hello.version.data(),
           own_.rank, PLAIT_VERSION);
    }
    if (hello.size != own_.size) {
      fail("rank {} expects {} ranks but rank {} expects {}", hello.rank, hello.size, own_.rank,
           own_.size);
    }
    const int index = members_.index_on_host.at(hello.rank);
    if (index < 0) fail("rank {} is on this host, but was said to be on another", hello.rank);
    if (index == 0 || sockets_[index]) fail("two processes claim to be rank {}", hello.rank);
    CPU_OR(&own_.cpus, &own_.cpus, &hello.cpus);
    sockets_[index] = std::move(socket);
  }

  Members& members_;
  Hello own_ = own_hello(members_);  // its CPUs grow into those of all ranks
  Descriptor listener_;
  std::vector<Descriptor> sockets_;    // by index on the host
  std::vector<Descriptor> strangers_;  // connected, but yet to say who they are
};

void visit(Members& members, const std::string& job, const Patience& patience,
           const std::function<std::vector<int>()>& dead_ranks) {
  const int host = members.local.front();
  const Stopwatch watch;
  Descriptor socket;
  while (!(socket = try_connect(job))) {
    if (const auto dead = dead_ranks(); !dead.empty()) fail_ended(dead);
    if (patience.has_run_out(watch)) {
      fail("rank {} did not join within {} s", host, *patience.timeout);
    }
    patience.check();
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::clamp(watch.seconds() / 8, 50e-6, kWatchSeconds)));
  }
  Hello hello = own_hello(members);
  send_packet(socket, bytes_of(hello));
  // The host names the missing ranks when its own time is up, so it gets a little longer.
  const Stopwatch reply_watch;
  while (!await_readable(std::array{&std::as_const(socket)}, kWatchSeconds).front()) {
    if (patience.timeout && reply_watch.seconds() > *patience.timeout + 1) {
      fail("rank {} did not form the group within {} s", host, *patience.timeout);
    }
    patience.check();
  }
  Reply reply{};
  std::vector<Descriptor> files;
  if (!receive_packet(socket, bytes_of(reply), files)) {
    const auto dead = dead_ranks();
    fail_ended(dead.empty() ? std::vector{host} : dead);
  }
  if (files.size() != 3) fail("{:.999}", reply.data());
  const int ranks = static_cast<int>(members.local.size());
  members.segment = std::make_shared<Segment>(ranks, std::move(files[0]));
  members.heap =
      std::make_shared<Heap>(std::move(files[1]), members.index_on_host[members.rank], ranks);
  members.lifeline = std::move(files[2]);
}

}  // namespace

void meet_on_host(Members& members, const std::string& job, const Patience& patience,
                  const std::function<std::vector<int>()>& dead_ranks) {
  // Ranks that are told they are on different hosts may still share one.
  const std::string name = fmt::format("{}/{}", job, members.local.front());
  if (members.rank != members.local.front()) return visit(members, name, patience, dead_ranks);
  Host host(members, name);
  try {
    host.gather(patience, dead_ranks);
    host.welcome();
  } catch (const Error& error) {
    host.turn_away(error.what());
    throw;
  }
}

}  // namespace plait
