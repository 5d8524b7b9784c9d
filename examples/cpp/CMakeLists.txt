# A project of its own, which uses an installed Plait.
cmake_minimum_required(VERSION 3.22)
project(plait_examples LANGUAGES CXX)

find_package(plait REQUIRED)
add_executable(row_parallel row_parallel.cc)
target_link_libraries(row_parallel PRIVATE plait::plait)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI)
if(MPI_FOUND)
  add_executable(own_communicator own_communicator.cc)
  target_link_libraries(own_communicator PRIVATE plait::plait MPI::MPI_CXX)
endif()
