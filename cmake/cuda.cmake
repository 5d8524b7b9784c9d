# The CUDA plug-in, for Hopper. It links nothing of Plait's, so it can be built by itself.
set(CMAKE_CUDA_ARCHITECTURES 90a-real)
set(CMAKE_CUDA_FLAGS_RELEASE "-O2 -DNDEBUG")
enable_language(CUDA)
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)  # CMake knows this only from 3.25.2 on
find_package(CUDAToolkit 12.5 REQUIRED)

# NVIDIA ships CUTLASS, and often NCCL, as Python packages.
find_package(Python COMPONENTS Interpreter)
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
  OUTPUT_VARIABLE python_path)
find_path(CUTLASS_INCLUDE_DIR cutlass/cutlass.h
  PATHS ${python_path} PATH_SUFFIXES cutlass_library/source/include)
find_path(NCCL_INCLUDE_DIR nccl.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${python_path} PATH_SUFFIXES nvidia/nccl/include)
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2
  HINTS ${CUDAToolkit_LIBRARY_DIR} PATHS ${python_path} PATH_SUFFIXES nvidia/nccl/lib)
if(NOT CUTLASS_INCLUDE_DIR OR NOT NCCL_INCLUDE_DIR OR NOT NCCL_LIBRARY)
  message(FATAL_ERROR "The CUDA back end needs CUTLASS and NCCL:\n"
    "  pip install -r requirements/cuda.txt nvidia-nccl-cu${CUDAToolkit_VERSION_MAJOR}")
endif()

file(GLOB cuda_sources CONFIGURE_DEPENDS src/kernels/cuda/nvidia/*.cu src/runtime/cuda/nvidia/*.cu)
add_library(plait_cuda MODULE ${cuda_sources})
target_include_directories(plait_cuda PRIVATE include src)
target_include_directories(plait_cuda SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR} ${NCCL_INCLUDE_DIR})
target_link_libraries(plait_cuda PRIVATE CUDA::cublasLt ${NCCL_LIBRARY})
target_link_options(plait_cuda PRIVATE -Wl,--no-undefined)
cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
set_target_properties(plait_cuda PROPERTIES
  CUDA_STANDARD 20 CUDA_VISIBILITY_PRESET hidden INSTALL_RPATH_USE_LINK_PATH ON
  # That leaves out folders within the checkout, where pip may have put these.
  INSTALL_RPATH "${CUDAToolkit_LIBRARY_DIR};${nccl_folder}"
  # These replace the project's, which are for g++.
  COMPILE_OPTIONS "--expt-relaxed-constexpr;$<$<BOOL:${PLAIT_WERROR}>:-Werror=all-warnings>")
# As on the CPU, a product is rounded before it is added.
set_source_files_properties(src/kernels/cuda/nvidia/launcher.cu PROPERTIES COMPILE_OPTIONS -fmad=false)

install(TARGETS plait_cuda DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT cuda)
plait_add_to_wheel(plait_cuda lib)
