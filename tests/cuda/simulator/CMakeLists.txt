# What stands in for the CUDA plug-in where there is no GPU. A misaligned load would fault on one.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(plait_cuda_simulator MODULE EXCLUDE_FROM_ALL ${sources})
target_include_directories(plait_cuda_simulator PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(plait_cuda_simulator PRIVATE plait plait_internal)
target_compile_options(plait_cuda_simulator PRIVATE -O1 -fno-strict-aliasing
  -fsanitize=alignment -fsanitize-undefined-trap-on-error)
set_target_properties(plait_cuda_simulator PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
