// The MPI plug-in.

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "core/fail.h"
#include "runtime/plugin.h"
#include "runtime/remote.h"

namespace plait {
namespace {

// Groups may be used from different threads, and MPI is asked only to take turns.
std::mutex mutex;

void check(int status, std::string_view call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail("{} failed: {}", call, text.data());
}

// A packet can cost as much as all the rest of a small call, so the first message that follows a
// header rides along with it if it fits.
struct Parcel {
  static constexpr int64_t kRoom = 16 * kKiB;

  Header header;
  int64_t rider_tag = 0;  // 0 if there is none
  std::array<std::byte, kRoom> rider;
};

// A communicator and its unfinished transfers.
struct Channel {
  void poll() {
    if (requests.empty()) return;
    finished.resize(requests.size());
    int count = 0;
    check(MPI_Testsome(static_cast<int>(requests.size()), requests.data(), &count, finished.data(),
                       MPI_STATUSES_IGNORE),
          "MPI_Testsome");
    if (count <= 0) return;
    size_t kept = 0;
    for (size_t i = 0; i < requests.size(); ++i) {
      if (requests[i] != MPI_REQUEST_NULL) {
        requests[kept] = requests[i];
        uses[kept++] = uses[i];
        continue;
      }
      // A message's pieces are adjacent.
      bool* done = uses[i].done;
      const bool has_more = (kept > 0 && uses[kept - 1].done == done) ||
                            (i + 1 < uses.size() && uses[i + 1].done == done);
      if (has_more || is_closed) continue;
      if (uses[i].parcel != nullptr) *uses[i].header = uses[i].parcel->header;
      *done = true;
    }
    requests.resize(kept);
    uses.resize(kept);
  }

  // MPI may give a freed communicator's number to a new one, which would then get its stray
  // messages. So one is freed only when every peer has said farewell and nothing is left.
  bool try_to_free() {
    if (!is_closed || has_failed) return false;
    poll();
    if (!requests.empty()) return false;
    int has_stray = 0;
    check(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, communicator, &has_stray, MPI_STATUS_IGNORE),
          "MPI_Iprobe");
    return has_stray == 0 && MPI_Comm_free(&communicator) == MPI_SUCCESS;
  }

  struct Use {
    bool* done;
    bool is_recv;
    // For a parcel that arrives, with the place for its header.
    const Parcel* parcel = nullptr;
    Header* header = nullptr;
  };

  MPI_Comm communicator = MPI_COMM_NULL;
  std::vector<MPI_Request> requests;
  std::vector<Use> uses;
  std::vector<int> finished;
  std::map<int, Parcel> outgoing;  // by peer, as is the next
  std::map<int, Parcel> incoming;
  bool is_closed = false;
  bool has_failed = false;
  std::shared_ptr<void> buffers;
};

// Never destroyed: MPI may touch the buffers until it has been finalized.
std::list<Channel>& channels = *new std::list<Channel>;
bool is_finalized = false;

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, and wants no request left open.
int on_finalize(MPI_Comm /*self*/, int /*key*/, void* /*value*/, void* /*state*/) {
  const std::lock_guard lock(mutex);
  is_finalized = true;
  for (Channel& channel : channels) {
    for (size_t i = 0; i < channel.requests.size(); ++i) {
      if (channel.uses[i].is_recv) MPI_Cancel(&channel.requests[i]);
      MPI_Request_free(&channel.requests[i]);
    }
  }
  return MPI_SUCCESS;
}

class MpiTransport final : public Transport {
 public:
  // Takes over the communicator. The caller holds the mutex.
  explicit MpiTransport(MPI_Comm communicator) {
    check(MPI_Comm_set_errhandler(communicator, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
    channels.remove_if([](Channel& channel) { return channel.try_to_free(); });
    channel_ = &channels.emplace_back(Channel{communicator});
  }
  MpiTransport(const MpiTransport&) = delete;
  MpiTransport& operator=(const MpiTransport&) = delete;
  ~MpiTransport() override { MpiTransport::close(nullptr, false); }

  void start_send(int peer, int tag, const void* data, int64_t bytes, bool* done) override {
    const auto lock = enter();
    if (tag == kHeaderTag) {
      channel_->outgoing[peer].header = *static_cast<const Header*>(data);
      held_headers_.emplace_back(peer, done);
      return;
    }
    const auto held = std::find_if(held_headers_.begin(), held_headers_.end(),
                                   [&](const HeldHeader& each) { return each.first == peer; });
    if (held != held_headers_.end()) {
      *done = tag >= kFirstMessageTag && bytes <= Parcel::kRoom;
      send_parcel(*held, *done ? tag : 0, data, *done ? bytes : 0);
      held_headers_.erase(held);
      if (*done) return;
    }
    send(peer, tag, data, bytes, done);
  }

  void start_recv(int peer, int tag, void* data, int64_t bytes, bool* done) override {
    const auto lock = enter();
    Parcel& parcel = channel_->incoming[peer];
    if (tag == kHeaderTag) {
      receive(peer, tag, &parcel, sizeof(Parcel),
              {done, true, &parcel, static_cast<Header*>(data)});
    } else if (tag >= kFirstMessageTag && tag == parcel.rider_tag) {
      std::copy_n(parcel.rider.data(), bytes, static_cast<std::byte*>(data));
      parcel.rider_tag = 0;
      *done = true;
    } else {
      receive(peer, tag, data, bytes, {done, true});
    }
  }

  void poll() override {
    const auto lock = enter();
    for (; !held_headers_.empty(); held_headers_.pop_back()) {
      send_parcel(held_headers_.back(), 0, nullptr, 0);
    }
    channel_->poll();
  }

  std::shared_ptr<Transport> split(std::span<const int> ranks) override {
    const auto lock = enter();
    MPI_Group all = MPI_GROUP_NULL;
    MPI_Group chosen = MPI_GROUP_NULL;
    MPI_Comm communicator = MPI_COMM_NULL;
    check(MPI_Comm_group(channel_->communicator, &all), "MPI_Comm_group");
    check(MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &chosen),
          "MPI_Group_incl");
    // In case this call's own messages could meet a posted receive, its tag is the last of all.
    constexpr int kLastTag = 32767;
    check(MPI_Comm_create_group(channel_->communicator, chosen, kLastTag, &communicator),
          "MPI_Comm_create_group");
    MPI_Group_free(&all);
    MPI_Group_free(&chosen);
    return std::make_shared<MpiTransport>(communicator);
  }

  void close(std::shared_ptr<void> buffers, bool failed) override {
    if (channel_ == nullptr) return;
    const std::lock_guard lock(mutex);
    channel_->is_closed = true;
    channel_->has_failed = failed;
    channel_->buffers = std::move(buffers);
    channel_ = nullptr;
  }

 private:
  using HeldHeader = std::pair<int, bool*>;  // its peer, and its `done`

  static std::unique_lock<std::mutex> enter() {
    std::unique_lock lock(mutex);
    if (is_finalized) fail("MPI has been finalized");
    return lock;
  }

  void send_parcel(const HeldHeader& held, int rider_tag, const void* rider, int64_t bytes) {
    Parcel& parcel = channel_->outgoing[held.first];
    parcel.rider_tag = rider_tag;
    std::copy_n(static_cast<const std::byte*>(rider), bytes, parcel.rider.data());
    send(held.first, kHeaderTag, &parcel, offsetof(Parcel, rider) + bytes, held.second);
  }

  void send(int peer, int tag, const void* data, int64_t bytes, bool* done) {
    in_pieces(bytes, {done, false}, [&](int64_t first, int size, MPI_Request* request) {
      check(MPI_Isend(static_cast<const std::byte*>(data) + first, size, MPI_BYTE, peer, tag,
                      channel_->communicator, request),
            "MPI_Isend");
    });
  }

  void receive(int peer, int tag, void* data, int64_t bytes, Channel::Use use) {
    in_pieces(bytes, use, [&](int64_t first, int size, MPI_Request* request) {
      check(MPI_Irecv(static_cast<std::byte*>(data) + first, size, MPI_BYTE, peer, tag,
                      channel_->communicator, request),
            "MPI_Irecv");
    });
  }

  // Over TCP, Open MPI sends up to 64 KiB at once. Longer messages each wait for an answer and then
  // share the link, so that a layer's first tile would arrive no sooner than its last.
  template <typename Start>
  void in_pieces(int64_t bytes, Channel::Use use, const Start& start) {
    constexpr int64_t kPieceBytes = 63 * kKiB;
    int64_t first = 0;
    do {
      channel_->uses.push_back(use);
      start(first, static_cast<int>(std::min(bytes - first, kPieceBytes)),
            &channel_->requests.emplace_back(MPI_REQUEST_NULL));
    } while ((first += kPieceBytes) < bytes);
  }

  Channel* channel_;
  std::vector<HeldHeader> held_headers_;  // until the next send to that peer, or the next poll
};

void start_mpi() {
  int provided = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided), "MPI_Init_thread");
  static const pid_t starter = getpid();
  // MPI_Finalize waits for every rank. One that fails must not: its exit makes mpirun end the job.
  on_exit(
      [](int status, void* /*argument*/) {
        if (status == 0 && getpid() == starter && !is_finalized) MPI_Finalize();
      },
      nullptr);
}

MpiWorld open_world(const int* handle, const Greeting& own) {
  int is_started = 0;
  int has_ended = 0;
  MPI_Initialized(&is_started);
  MPI_Finalized(&has_ended);
  if (has_ended != 0) fail("MPI has been finalized");
  if (is_started == 0 && handle != nullptr) fail("connect_mpi: call MPI_Init first");
  if (is_started == 0) start_mpi();

  const std::lock_guard lock(mutex);
  [[maybe_unused]] static const int key = [] {
    int created = 0;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &created, nullptr),
          "MPI_Comm_create_keyval");
    check(MPI_Comm_set_attr(MPI_COMM_SELF, created, nullptr), "MPI_Comm_set_attr");
    return created;
  }();
  MPI_Comm given = handle != nullptr ? MPI_Comm_f2c(*handle) : MPI_COMM_WORLD;
  if (given == MPI_COMM_NULL) fail("connect_mpi: the communicator is MPI_COMM_NULL");
  MPI_Comm communicator = MPI_COMM_NULL;
  check(MPI_Comm_dup(given, &communicator), "MPI_Comm_dup");
  MpiWorld world;
  int size = 0;
  check(MPI_Comm_rank(communicator, &world.rank), "MPI_Comm_rank");
  check(MPI_Comm_size(communicator, &size), "MPI_Comm_size");
  world.greetings.resize(size);
  check(MPI_Allgather(&own, sizeof(own), MPI_BYTE, world.greetings.data(), sizeof(own), MPI_BYTE,
                      communicator),
        "MPI_Allgather");
  world.transport = std::make_shared<MpiTransport>(communicator);
  return world;
}

}  // namespace
}  // namespace plait

void plait_open_mpi_world(const int* communicator, const plait::Greeting* own,
                          plait::MpiWorld* world) {
  *world = plait::open_world(communicator, *own);
}
