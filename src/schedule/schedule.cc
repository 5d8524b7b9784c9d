#include "plait/schedule.h"

#include "core/fail.h"
#include "schedule/goal.h"
#include "schedule/limits.h"

namespace plait {
namespace {

void check_rank(const Schedule& schedule, int rank) {
  if (rank < 0 || rank >= std::ssize(schedule.ranks)) {
    fail("schedule: {} is not one of its {} ranks", rank, schedule.ranks.size());
  }
}

Slice whole(const Schedule& schedule, int rank, Buffer buffer) {
  check_rank(schedule, rank);
  return {rank, buffer, 0, chunk_count(schedule, rank, buffer)};
}

Queue& add_work(Queue& queue, TaskKind kind, std::vector<Slice> sources,
                std::vector<Slice> destinations, bool epilogue) {
  queue.tasks.push_back({.kind = kind,
                         .epilogue = epilogue,
                         .sources = std::move(sources),
                         .destinations = std::move(destinations)});
  return queue;
}

}  // namespace

Queue& Queue::copy(const Slice& source, std::vector<Slice> destinations) {
  return add_work(*this, TaskKind::copy, {source}, std::move(destinations), false);
}

Queue& Queue::send(const Slice& source, int peer, int channel) {
  return copy(source, {message(peer, source.count, channel)});
}

Queue& Queue::recv(const Slice& destination, int peer, int channel) {
  return copy(message(peer, destination.count, channel), {destination});
}

Queue& Queue::reduce(std::vector<Slice> sources, std::vector<Slice> destinations, bool epilogue) {
  return add_work(*this, TaskKind::reduce, std::move(sources), std::move(destinations), epilogue);
}

Queue& Queue::matmul(std::vector<Slice> sources, std::vector<Slice> destinations, bool epilogue) {
  return add_work(*this, TaskKind::matmul, std::move(sources), std::move(destinations), epilogue);
}

Queue& Queue::signal(int tag) {
  tasks.push_back({.kind = TaskKind::signal, .tag = tag});
  return *this;
}

Queue& Queue::wait(int peer, int tag) {
  tasks.push_back({.kind = TaskKind::wait, .peer = peer, .tag = tag});
  return *this;
}

Schedule::Schedule(Goal goal, std::string name) : goal(std::move(goal)), name(std::move(name)) {
  check_size(this->goal);
  ranks.resize(this->goal.ranks);
}

Slice Schedule::input(int rank) const { return whole(*this, rank, Buffer::input); }

Slice Schedule::output(int rank) const { return whole(*this, rank, Buffer::output); }

Slice Schedule::add_scratch(int rank, const Slice& like) {
  const int first = whole(*this, rank, Buffer::scratch).count;
  if (like.buffer == Buffer::message || like.index < 0 || like.count < 0 ||
      like.count > whole(*this, like.rank, like.buffer).count - like.index) {
    fail("add_scratch: rank {} has no {} chunks from {} on in that buffer", like.rank, like.count,
         like.index);
  }
  for (int i = 0; i < like.count; ++i) {
    ranks[rank].scratch.push_back(chunk_type(*this, like.rank, like.buffer, like.index + i));
  }
  return {rank, Buffer::scratch, first, like.count};
}

Slice Schedule::add_scratch(int rank, const Slice& like, Format format) {
  const Slice added = add_scratch(rank, like);
  if (goal.uniform) return added;
  for (int i = 0; i < added.count; ++i) ranks[rank].scratch[added.index + i].format = format;
  return added;
}

Queue& Schedule::queue(int rank, int index) {
  check_rank(*this, rank);
  if (index < 0 || index >= kMaxQueues) {
    fail("schedule: queues are numbered from 0 to {}, not {}", kMaxQueues - 1, index);
  }
  std::vector<Queue>& queues = ranks[rank].queues;
  if (index >= std::ssize(queues)) queues.resize(index + 1);
  return queues[index];
}

}  // namespace plait
