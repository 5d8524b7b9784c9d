# One program for each MPI that is installed.
foreach(mpi ompi-c mpich)
  pkg_check_modules(${mpi} QUIET IMPORTED_TARGET ${mpi})
  if(${mpi}_FOUND)
    add_executable(beside_${mpi} beside_mpi.cc)
    target_compile_definitions(beside_${mpi} PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
    target_compile_options(beside_${mpi} PRIVATE -O3)  # so that inputs are written by vectors
    target_link_libraries(beside_${mpi} PRIVATE plait plait_internal PkgConfig::${mpi})
  endif()
endforeach()
