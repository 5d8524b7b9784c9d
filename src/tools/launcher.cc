#include "tools/launcher.h"

#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <optional>

#include "core/fail.h"
#include "plait/threads.h"
#include "platform/parallel.h"
#include "platform/random.h"
#include "platform/share.h"
#include "runtime/patience.h"
#include "runtime/shm/segment.h"

namespace plait {
namespace {

constexpr double kGraceSeconds = 3;
constexpr int kCannotRun = 2;
constexpr int kSignalStatus = 128;

// For torch.distributed's store; Plait itself opens no port.
int free_port() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "open a socket");
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  if (bind(probe.get(), generic, size) != 0 || getsockname(probe.get(), generic, &size) != 0) {
    fail_system("find a free port");
  }
  return ntohs(address.sin_port);
}

class Job {
 public:
  explicit Job(int ranks) : ranks_(ranks) {
    sigemptyset(&watched_);
    for (const int number : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&watched_, number);
    signal(SIGCHLD, SIG_DFL);  // if ignored, the ranks' statuses would be lost
    sigprocmask(SIG_BLOCK, &watched_, &old_mask_);
    // What a rank started becomes this process's when the rank ends, so it can be ended too.
    prctl(PR_SET_CHILD_SUBREAPER, 1);
  }
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job() {
    prctl(PR_SET_CHILD_SUBREAPER, 0);
    sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
  }

  // Each child waits until all exist, and then reads their process ids.
  void start(const std::function<int()>& rank_main) {
    host_topology();
    std::array<int, 2> gate{};
    if (pipe(gate.data()) != 0) fail_system("make a pipe");
    const size_t bytes = ranks_ * sizeof(pid_t);
    auto* shared =
        static_cast<pid_t*>(map_memory_file(make_memory_file(static_cast<int64_t>(bytes)), bytes));
    std::fflush(nullptr);
    for (int rank = 0; rank < ranks_; ++rank) {
      const pid_t child = fork();
      if (child == 0) become_rank(rank, gate, {shared, static_cast<size_t>(ranks_)}, rank_main);
      if (child < 0) {
        const int cause = errno;
        end_all();
        errno = cause;
        fail_system(fmt::format("start rank {}", rank));
      }
      running_.push_back(shared[rank] = child);
    }
    munmap(shared, bytes);
    close(gate[0]);
    close(gate[1]);
  }

  int await_end() {
    while (std::any_of(running_.begin(), running_.end(), [](pid_t child) { return child != 0; })) {
      if (since_failure_ && since_failure_->seconds() > kGraceSeconds) break;
      const timespec interval{.tv_nsec = 100'000'000};
      siginfo_t info{};
      const int number = sigtimedwait(&watched_, &info, &interval);
      if (number > 0 && number != SIGCHLD) pass_on(number, info);
      reap();
    }
    if (status_ != 0) end_all();
    return status_;
  }

 private:
  [[noreturn]] void become_rank(int rank, std::array<int, 2> gate, std::span<const pid_t> processes,
                                const std::function<int()>& rank_main) const {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    close(gate[1]);
    char nothing = 0;
    if (read(gate[0], &nothing, 1) != 0 || getppid() != launcher_) _exit(1);
    close(gate[0]);
    int status = kCannotRun;
    try {
      prepare_rank(rank, processes);
      sigprocmask(SIG_SETMASK, &old_mask_, nullptr);
      status = rank_main();
    } catch (const std::exception& error) {
      fmt::print(stderr, "plait: rank {}: {}\n", rank, error.what());
    }
    std::fflush(nullptr);
    _exit(status);
  }

  void prepare_rank(int rank, std::span<const pid_t> processes) const {
    const auto set = [](const char* name, const auto& value, bool replaces = true) {
      setenv(name, fmt::format("{}", value).c_str(), replaces ? 1 : 0);
    };
    const std::vector<Core> share = share_of_cores(host_topology(), rank, ranks_);
    bind_to(share);
    // OpenMP has read its variable already, so that reaches only a rank that starts a program.
    set_num_threads(default_threads(threads_for(share, ranks_)));
    set("OMP_NUM_THREADS", num_threads(), false);
    for (const char* name : {"RANK", "LOCAL_RANK", "ROLE_RANK"}) set(name, rank);
    for (const char* name : {"WORLD_SIZE", "LOCAL_WORLD_SIZE", "ROLE_WORLD_SIZE"}) {
      set(name, ranks_);
    }
    set("GROUP_RANK", 0);
    set("GROUP_WORLD_SIZE", 1);
    set("MASTER_ADDR", "127.0.0.1");
    set("MASTER_PORT", port_);
    set("PLAIT_JOB", name_);
    std::string list;
    for (const pid_t process : processes) list += fmt::format("{} ", process);
    set("PLAIT_PROCESSES", list);
  }

  void note_failure(int status) {
    if (status_ != 0) return;
    status_ = status;
    since_failure_.emplace();
  }

  void pass_on(int number, const siginfo_t& info) {
    note_failure(kSignalStatus + number);
    if (number == SIGINT && info.si_code == SI_KERNEL) return;  // the terminal has told them too
    for (const pid_t child : running_) {
      if (child != 0) kill(child, number);
    }
  }

  void reap() {
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      const auto found = std::find(running_.begin(), running_.end(), child);
      if (found == running_.end()) continue;
      *found = 0;
      const auto rank = found - running_.begin();
      if (WIFSIGNALED(status)) {
        fmt::print(stderr, "plait: rank {} was ended by a signal: {}\n", rank,
                   strsignal(WTERMSIG(status)));
        note_failure(kSignalStatus + WTERMSIG(status));
      } else if (WEXITSTATUS(status) != 0) {
        if (status_ == 0) {
          fmt::print(stderr, "plait: rank {} exited with status {}\n", rank, WEXITSTATUS(status));
        }
        note_failure(WEXITSTATUS(status));
      }
    }
  }

  // The ranks, and then generation by generation what they left behind.
  void end_all() {
    std::erase(running_, 0);
    do {
      for (const pid_t child : running_) kill(child, SIGKILL);
      for (const pid_t child : running_) waitpid(child, nullptr, 0);
      running_.clear();
      std::ifstream children(fmt::format("/proc/self/task/{}/children", launcher_));
      for (pid_t child = 0; children >> child;) running_.push_back(child);
    } while (!running_.empty());
  }

  int ranks_;
  pid_t launcher_ = getpid();
  int port_ = free_port();
  std::string name_ = fmt::format("{:016x}", random_bits());
  sigset_t watched_{};
  sigset_t old_mask_{};
  std::vector<pid_t> running_;  // by rank; 0 once it has ended
  int status_ = 0;
  std::optional<Stopwatch> since_failure_;
};

}  // namespace

int launch(int ranks, const std::function<int()>& rank_main) {
  if (ranks < 1 || ranks > kMaxRanksOfHost) {
    fail("run: the number of ranks must be from 1 to {}, not {}", kMaxRanksOfHost, ranks);
  }
  Job job(ranks);
  job.start(rank_main);
  return job.await_end();
}

}  // namespace plait
