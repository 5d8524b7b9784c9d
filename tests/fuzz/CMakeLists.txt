# A project of its own, as libFuzzer needs clang. scripts/fuzz builds and runs it.
cmake_minimum_required(VERSION 3.22)
project(plait_fuzz LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 20)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(pugixml REQUIRED)

set(root ${PROJECT_SOURCE_DIR}/../..)
file(GLOB sources CONFIGURE_DEPENDS
  ${root}/src/core/fail.cc ${root}/src/core/names.cc ${root}/src/core/operation.cc
  ${root}/src/schedule/*.cc ${root}/src/verify/*.cc ${root}/src/formats/*.cc
  ${root}/src/tools/trace*.cc)
add_library(subject STATIC ${sources})
target_include_directories(subject PUBLIC ${root}/include ${root}/src)
target_compile_definitions(subject PUBLIC _GLIBCXX_ASSERTIONS)
target_compile_options(subject PUBLIC
  -O1 -g1 -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
target_link_options(subject PUBLIC -fsanitize=fuzzer,address,undefined)
target_link_libraries(subject PUBLIC fmt::fmt nlohmann_json::nlohmann_json pugixml::pugixml)

foreach(reader xml json)
  add_executable(fuzz_${reader} readers.cc)
  target_link_libraries(fuzz_${reader} PRIVATE subject)
endforeach()
target_compile_definitions(fuzz_xml PRIVATE PLAIT_FUZZ_XML)
