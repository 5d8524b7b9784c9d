# Installs the build, builds examples/cpp against the install alone, and runs them.
set(prefix ${BUILD}/tests/installed)
set(examples ${BUILD}/tests/examples)
file(REMOVE_RECURSE ${prefix} ${examples})

function(expect pattern)
  execute_process(COMMAND ${ARGN} OUTPUT_VARIABLE output COMMAND_ERROR_IS_FATAL ANY)
  if(NOT output MATCHES "${pattern}")
    message(FATAL_ERROR "${ARGN} printed\n${output}\nwithout '${pattern}'")
  endif()
endfunction()

expect("plait-config.cmake" ${CMAKE_COMMAND} --install ${BUILD} --prefix ${prefix})
expect("Generating done" ${CMAKE_COMMAND} -S ${SOURCE}/examples/cpp -B ${examples}
  -DCMAKE_PREFIX_PATH=${prefix} -DMPI_CXX_COMPILER=${MPI_COMPILER})
expect("row_parallel" ${CMAKE_COMMAND} --build ${examples})
expect("rank 1: 192" ${prefix}/bin/plait run -n 2 -- ${examples}/row_parallel)

if(MPIRUN)
  set(ENV{OMPI_ALLOW_RUN_AS_ROOT} 1)
  set(ENV{OMPI_ALLOW_RUN_AS_ROOT_CONFIRM} 1)
  set(ENV{OMPI_MCA_rmaps_base_oversubscribe} 1)
  set(ENV{OMPI_MCA_btl_tcp_if_include} lo)
  set(ENV{OMPI_MCA_oob_tcp_if_include} lo)
  expect("rank 3: 4" ${MPIRUN} -n 2 env PLAIT_HOST=a ${examples}/own_communicator
    : -n 2 env PLAIT_HOST=b ${examples}/own_communicator)
endif()
