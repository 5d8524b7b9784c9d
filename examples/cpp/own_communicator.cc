// mpirun -n 4 ./own_communicator
//
// The even ranks form one group and the odd ranks another.

#include <mpi.h>
#include <plait/plait.h>

#include <cstdio>

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  try {
    const plait::Group group = plait::connect_mpi(MPI_Comm_c2f(half));
    std::printf("rank %d: %d\n", rank, *group.all_reduce({&rank, {1}}).as<int>());
  } catch (const plait::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Comm_free(&half);
  MPI_Finalize();
}
