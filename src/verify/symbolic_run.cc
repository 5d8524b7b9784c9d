#include "verify/symbolic_run.h"

#include <algorithm>

namespace plait {

void run_on_symbols(const Subject& subject, const std::vector<int>& order, const Types& types,
                    std::vector<int>& memory, ChunkRule rule) {
  std::vector<int> in_flight(types.messages.size());
  std::vector<const int*> sources;
  std::vector<int> operands;
  std::vector<int> result;
  for (const int node : order) {
    const Task& task = subject.graph.task(node);
    if (task.sources.empty()) continue;
    int port = subject.graph.nodes[node].first_port;
    const auto chunks_of = [&](const Slice& slice) {
      return slice.buffer == Buffer::message ? in_flight.data() + types.first_chunk[port++]
                                             : memory.data() + subject.cells.of(slice);
    };

    const bool stacked = task.kind == TaskKind::matmul;
    result.clear();
    if (stacked) {
      for (const Slice& slice : task.sources) {
        const int* chunks = chunks_of(slice);
        for (int i = 0; i < slice.count; ++i) result.push_back(rule(node, {chunks + i, 1}));
      }
    } else {
      sources.clear();
      for (const Slice& slice : task.sources) sources.push_back(chunks_of(slice));
      operands.resize(sources.size());
      for (int i = 0; i < task.sources.front().count; ++i) {
        for (size_t source = 0; source < sources.size(); ++source) {
          operands[source] = sources[source][i];
        }
        result.push_back(rule(node, operands));
      }
    }

    const int* next = result.data();
    for (const Slice& slice : task.destinations) {
      std::copy_n(next, slice.count, chunks_of(slice));
      if (stacked) next += slice.count;
    }
  }
}

}  // namespace plait
