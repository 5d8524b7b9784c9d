// Times float32 collectives of Plait and of MPI, turn by turn in the same processes.
//
//   mpirun -n 2 beside_mpi all_reduce,broadcast 64,8192
//
// Prints a line for each operation, size and form: the quartiles of its time in microseconds, and
// the round trip of a cache line in nanoseconds. compare.py makes the tables.

#include <mpi.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <numeric>
#include <sstream>
#include <thread>

#include "core/fail.h"
#include "plait/launch.h"
#include "runtime/patience.h"

namespace plait {
namespace {

using enum Operation;

struct Form {
  std::string_view library;
  bool is_in_place;
  std::vector<double> seconds;
};

// `count` is that of the whole buffer, the larger of a rank's input and output.
class Contest {
 public:
  Contest(const Group& group, Operation operation, int count)
      : group_(group),
        operation_(operation),
        part_(count / group.size()),
        inputs_(operation == all_gather ? part_ : count),
        outputs_(operation == reduce_scatter ? part_ : count),
        private_{empty({count}, DType::float32), empty({count}, DType::float32)},
        shared_{group.empty({count}, DType::float32), group.empty({count}, DType::float32)} {}

  void take_turn(Form& form, int calls, bool is_crowded) {
    const auto& [first, second] = form.library == "shared" ? shared_ : private_;
    auto* x = first.as<float>();
    float* out = form.is_in_place ? x : second.as<float>();
    if (form.is_in_place && operation_ == all_gather) x += group_.rank() * part_;
    if (form.is_in_place && operation_ == reduce_scatter && form.library != "mpi") {
      out += group_.rank() * part_;
    }
    const TensorView input(x, {inputs_});
    const CollectiveOptions options{.out = TensorView(out, {outputs_})};
    std::vector<double> seconds(calls);
    for (double& each : seconds) {
      ++call_;
      if (operation_ != broadcast || group_.rank() == 0) fill(x);
      // With more ranks than cores, a barrier would hand the wait for a core to the call after it.
      if (!is_crowded) MPI_Barrier(MPI_COMM_WORLD);
      const Stopwatch watch;
      if (form.library == "mpi") {
        call_mpi(form.is_in_place ? MPI_IN_PLACE : x, out);
      } else {
        group_.collective(operation_, input, 0, options);
      }
      each = watch.seconds();
    }
    check(out);
    if (is_crowded) seconds = {std::reduce(seconds.begin(), seconds.end()) / calls};
    MPI_Allreduce(MPI_IN_PLACE, seconds.data(), static_cast<int>(seconds.size()), MPI_DOUBLE,
                  MPI_MAX, MPI_COMM_WORLD);
    form.seconds.insert(form.seconds.end(), seconds.begin(), seconds.end());
  }

 private:
  float value_at(int rank, int index) const {
    return static_cast<float>((index + call_ + 77 * rank) & 0xFFFF);
  }

  void fill(float* x) const {
    const int rank = group_.rank();
    for (int i = 0; i < inputs_; ++i) x[i] = value_at(rank, i);
  }

  void call_mpi(const void* x, float* out) const {
    MPI_Comm world = MPI_COMM_WORLD;
    switch (operation_) {
      case all_reduce:
        MPI_Allreduce(x, out, inputs_, MPI_FLOAT, MPI_SUM, world);
        break;
      case reduce_scatter:
        MPI_Reduce_scatter_block(x, out, part_, MPI_FLOAT, MPI_SUM, world);
        break;
      case all_gather:
        MPI_Allgather(x, part_, MPI_FLOAT, out, part_, MPI_FLOAT, world);
        break;
      case all_to_all:
        MPI_Alltoall(x, part_, MPI_FLOAT, out, part_, MPI_FLOAT, world);
        break;
      default:
        MPI_Bcast(out, inputs_, MPI_FLOAT, 0, world);
    }
  }

  void check(const float* out) const {
    const int first =
        operation_ == reduce_scatter || operation_ == all_to_all ? group_.rank() * part_ : 0;
    for (int block = 0; block * part_ < outputs_; ++block) {
      for (int i = 0; i < part_; ++i) {
        const int index = block * part_ + i;
        float wanted = operation_ == all_gather || operation_ == all_to_all
                           ? value_at(block, first + i)
                           : value_at(0, first + index);
        for (int rank = 1; rank < summed_ranks_; ++rank) wanted += value_at(rank, first + index);
        if (out[index] != wanted) fail("{}: value {} is wrong", name_of(operation_), index);
      }
    }
  }

  const Group& group_;
  Operation operation_;
  int summed_ranks_ = is_reduction(operation_) ? group_.size() : 1;
  int part_;
  int inputs_;
  int outputs_;
  std::pair<Tensor, Tensor> private_;
  std::pair<Tensor, Tensor> shared_;
  int call_ = 0;
};

// Between ranks 0 and 1. On a virtual machine it changes as the host moves the cores about.
double round_trip_seconds(int rank) {
  constexpr int kTrips = 5000;
  std::atomic<int>* turn = nullptr;
  MPI_Win window = MPI_WIN_NULL;
  MPI_Aint bytes = rank == 0 ? sizeof(*turn) : 0;
  int unit = 1;
  MPI_Win_allocate_shared(bytes, unit, MPI_INFO_NULL, MPI_COMM_WORLD, &turn, &window);
  MPI_Win_shared_query(window, 0, &bytes, &unit, &turn);
  if (rank == 0) *turn = 0;
  MPI_Barrier(MPI_COMM_WORLD);
  const Stopwatch watch;
  for (int step = rank; step < 2 * kTrips && rank < 2; step += 2) {
    while (turn->load(std::memory_order_acquire) != step) continue;
    turn->store(step + 1, std::memory_order_release);
  }
  const double seconds = watch.seconds() / kTrips;
  MPI_Win_free(&window);
  return seconds;
}

void compare(const Group& group, Operation operation, int bytes) {
  const bool is_crowded = group.size() > static_cast<int>(std::thread::hardware_concurrency());
  std::vector<Form> forms;
  for (const std::string_view library : {"mpi", "private", "shared"}) {
    forms.push_back({library, true});
    if (operation != broadcast) forms.push_back({library, false});
  }
  Contest contest(group, operation, bytes / 4);
  const int calls = std::clamp((8 << 20) / bytes, 1, is_crowded ? 40 : 200);
  const int turns = calls == 1 ? 5 : 9;
  for (int turn = -1; turn < turns; ++turn) {
    for (Form& form : forms) {
      contest.take_turn(form, calls, is_crowded);
      if (turn < 0) form.seconds.clear();
    }
  }
  const double round_trip = is_crowded ? 0 : round_trip_seconds(group.rank());
  for (Form& form : forms) {
    std::sort(form.seconds.begin(), form.seconds.end());
    const auto quartile = [&](size_t which) {
      return form.seconds[form.seconds.size() * which / 4] * 1e6;
    };
    if (group.rank() != 0) continue;
    fmt::print("{} {} {} {} {:.3f} {:.3f} {:.3f} {:.0f}\n", name_of(operation), bytes, form.library,
               form.is_in_place ? "in_place" : "out_of_place", quartile(1), quartile(2),
               quartile(3), round_trip * 1e9);
  }
}

void compare_all(const std::string& operations, const std::string& sizes) {
  Membership membership;
  MPI_Comm_rank(MPI_COMM_WORLD, &membership.rank);
  MPI_Comm_size(MPI_COMM_WORLD, &membership.size);
  int job = getpid();
  MPI_Bcast(&job, 1, MPI_INT, 0, MPI_COMM_WORLD);
  membership.job = std::to_string(job);
  const Group group = connect(membership);
  std::istringstream names(operations);
  for (std::string name; std::getline(names, name, ',');) {
    std::istringstream numbers(sizes);
    for (std::string bytes; std::getline(numbers, bytes, ',');) {
      compare(group, parse_operation(name), std::stoi(bytes));
    }
  }
}

}  // namespace
}  // namespace plait

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    if (argc != 3) {
      plait::fail("give the operations and the sizes in bytes, each with commas between");
    }
    plait::compare_all(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
