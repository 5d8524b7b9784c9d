#include "runtime/shm/segment.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>

#include "core/fail.h"
#include "platform/memory.h"

namespace plait {
namespace {

int64_t segment_bytes(int ranks) {
  if (ranks > kMaxRanksOfHost) {
    fail("a host holds at most {} ranks of a group, not {}", kMaxRanksOfHost, ranks);
  }
  return round_up(static_cast<int64_t>(sizeof(Board) + ranks * sizeof(Window)), getpagesize());
}

struct flock lock_on_byte(int index) {
  return {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
}

}  // namespace

Descriptor make_memory_file(int64_t bytes) {
  Descriptor file(memfd_create("plait", MFD_CLOEXEC), "create shared memory");
  if (ftruncate(file.get(), bytes) != 0) fail_system("size shared memory");
  return file;
}

void* map_memory_file(const Descriptor& file, size_t bytes) {
  // Huge pages need an address that is aligned as the offset in the file is.
  void* room = mmap(nullptr, bytes + kHugePage, PROT_NONE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) fail_system("find addresses for shared memory");
  const size_t before = -reinterpret_cast<size_t>(room) % kHugePage;
  std::byte* memory = static_cast<std::byte*>(room) + before;
  if (before != 0) munmap(room, before);
  munmap(memory + bytes, kHugePage - before);
  if (mmap(memory, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_NORESERVE,
           file.get(), 0) == MAP_FAILED) {
    fail_system("map shared memory");
  }
  // A core dump would create every page.
  madvise(memory, bytes, MADV_DONTDUMP);
  return memory;
}

Segment::Segment(int ranks, bool is_crowded)
    : Segment(ranks, make_memory_file(segment_bytes(ranks))) {
  board_->is_crowded = is_crowded;
}

Segment::Segment(int ranks, Descriptor file)
    : file_(std::move(file)),
      bytes_(segment_bytes(ranks)),
      board_(static_cast<Board*>(map_memory_file(file_, bytes_))) {}

Segment::~Segment() { munmap(board_, bytes_); }

Descriptor Segment::make_lifeline(int index) const {
  // The lock belongs to an open file, so each rank needs the file opened anew.
  const std::string path = fmt::format("/proc/self/fd/{}", file_.get());
  Descriptor lifeline(open(path.c_str(), O_RDWR | O_CLOEXEC), "reopen shared memory through /proc");
  struct flock lock = lock_on_byte(index);
  if (fcntl(lifeline.get(), F_OFD_SETLK, &lock) != 0) fail_system("lock shared memory");
  return lifeline;
}

bool Segment::is_lifeline_held(int index) const {
  struct flock lock = lock_on_byte(index);
  if (fcntl(file_.get(), F_OFD_GETLK, &lock) != 0) fail_system("ask whether a rank is alive");
  return lock.l_type != F_UNLCK;
}

void Segment::wait_for_doorbell(uint32_t rung, double seconds) const {
  const timespec limit{.tv_sec = 0, .tv_nsec = static_cast<long>(seconds * 1e9)};
  syscall(SYS_futex, &board_->doorbell, FUTEX_WAIT, rung, &limit, nullptr, 0);
}

void Segment::ring_doorbell() const {
  ++board_->doorbell;
  syscall(SYS_futex, &board_->doorbell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace plait
