# One program a folder: tests/verify/*.cc make verify_tests.
add_library(plait_test_support INTERFACE)
target_include_directories(plait_test_support INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(plait_test_support INTERFACE
  plait plait_internal hwy::hwy GTest::gmock GTest::gtest_main)
# The tests' own code builds far sooner at -O1, and the library does their heavy work.
target_compile_options(plait_test_support INTERFACE -O1)

file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder ${entries})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  if(sources)
    add_executable(${folder}_tests ${sources})
    target_link_libraries(${folder}_tests PRIVATE plait_test_support)
    add_test(NAME ${folder} COMMAND ${folder}_tests --gtest_brief=1)
    set_tests_properties(${folder} PROPERTIES TIMEOUT 600)
  endif()
endforeach()

add_subdirectory(cuda/simulator)

if(NOT PLAIT_SANITIZE)
  add_test(NAME install COMMAND ${CMAKE_COMMAND}
    -DSOURCE=${PROJECT_SOURCE_DIR} -DBUILD=${PROJECT_BINARY_DIR} -DMPI_COMPILER=${MPI_CXX_COMPILER}
    -DMPIRUN=${MPIEXEC_EXECUTABLE} -P ${CMAKE_CURRENT_SOURCE_DIR}/install.cmake)
endif()
