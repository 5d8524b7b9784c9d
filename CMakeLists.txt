cmake_minimum_required(VERSION 3.22)
project(plait VERSION 0.1.0 LANGUAGES CXX)

option(PLAIT_TESTS "Build the C++ tests and examples" OFF)
option(PLAIT_BENCH "Build the C++ benchmarks" OFF)
option(PLAIT_PYTHON "Build the Python extension" OFF)
option(PLAIT_MPI "Build the MPI plug-in, if MPI is found" ON)
option(PLAIT_CUDA "Build the CUDA plug-in" OFF)
option(PLAIT_WERROR "Treat warnings as errors" OFF)
set(PLAIT_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# A contracted multiply-add would make a result's bits depend on the compiler's choices.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -ffp-contract=off)
# g++ would clear each small struct with `rep stos`, which takes three times as long as a call.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-mstringop-strategy=libcall>)
endif()
if(PLAIT_WERROR)
  add_compile_options(-Werror)
endif()
if(PLAIT_SANITIZE)
  add_compile_options(-fsanitize=${PLAIT_SANITIZE} -fno-sanitize-recover=all -g1 -O1)
  add_link_options(-fsanitize=${PLAIT_SANITIZE})
endif()

# The standard headers are a third of the build's time. A compiler cache does better without this.
function(plait_precompile target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(${target} PRIVATE ${ARGN} <algorithm> <array> <atomic> <chrono> <cmath>
      <functional> <map> <memory> <mutex> <numeric> <optional> <span> <string> <vector> <fmt/core.h>)
  endif()
endfunction()

# What the library and the project's own programs need in order to include from src/.
add_library(plait_internal INTERFACE)
target_include_directories(plait_internal INTERFACE src)
target_link_libraries(plait_internal INTERFACE fmt::fmt)
target_compile_definitions(plait_internal INTERFACE PLAIT_VERSION="${PROJECT_VERSION}")

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER library_sources EXCLUDE REGEX "/src/(cli|runtime/mpi)/")
add_library(plait SHARED ${library_sources})
add_library(plait::plait ALIAS plait)
target_include_directories(plait PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(plait PUBLIC cxx_std_20)
target_link_libraries(plait PRIVATE $<BUILD_INTERFACE:plait_internal>
  hwy::hwy PkgConfig::hwloc OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json pugixml::pugixml
  Threads::Threads ${CMAKE_DL_LIBS})
# Calls inside the library need not go through the procedure linkage table.
target_compile_options(plait PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
target_link_options(plait PRIVATE -Wl,-Bsymbolic-functions)
plait_precompile(plait)

file(GLOB cli_sources CONFIGURE_DEPENDS src/cli/*.cc)
add_executable(plait_cli ${cli_sources})
set_target_properties(plait_cli PROPERTIES OUTPUT_NAME plait)
target_link_libraries(plait_cli PRIVATE plait plait_internal CLI11::CLI11)
# The library does the work, and the parser would take long to optimise.
target_compile_options(plait_cli PRIVATE -O1)
plait_precompile(plait_cli)

include(cmake/install.cmake)
if(PLAIT_MPI)
  include(cmake/mpi.cmake)
endif()
if(PLAIT_CUDA)
  include(cmake/cuda.cmake)
endif()
if(PLAIT_PYTHON)
  include(cmake/python.cmake)
endif()
if(PLAIT_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
if(PLAIT_BENCH)
  add_subdirectory(bench)
endif()
