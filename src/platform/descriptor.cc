#include "platform/descriptor.h"

#include <pthread.h>
#include <unistd.h>

#include <mutex>
#include <vector>

#include "core/fail.h"

namespace plait {
namespace {

int generation = 0;
std::mutex mutex;
// Never destroyed: a group may close during exit.
std::vector<int>& open_numbers = *new std::vector<int>;

void enter_child() {
  for (const int number : open_numbers) close(number);
  open_numbers.clear();
  ++generation;
  mutex.unlock();
}

[[maybe_unused]] const int registered =
    pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); }, enter_child);

}  // namespace

int fork_generation() { return generation; }

Descriptor::Descriptor(int number, std::string_view action)
    : number_(number), generation_(generation) {
  if (number < 0) fail_system(action);
  const std::lock_guard lock(mutex);
  open_numbers.push_back(number);
}

Descriptor::~Descriptor() {
  if (number_ < 0 || generation_ != generation) return;
  const std::lock_guard lock(mutex);
  std::erase(open_numbers, number_);
  close(number_);
}

}  // namespace plait
