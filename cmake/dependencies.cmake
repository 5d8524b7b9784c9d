# Finds every required library, and names all the missing ones in one message.
set(missing_packages "")

macro(plait_require name debian_package)
  find_package(${name} ${ARGN} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

plait_require(Threads libc6-dev)
plait_require(OpenMP g++ COMPONENTS CXX)
plait_require(hwy libhwy-dev 1.0.3)
plait_require(fmt libfmt-dev)
plait_require(CLI11 libcli11-dev)
plait_require(nlohmann_json nlohmann-json3-dev)
plait_require(pugixml libpugixml-dev)
plait_require(PkgConfig pkg-config)
if(PLAIT_TESTS)
  plait_require(GTest "libgtest-dev libgmock-dev" CONFIG)
endif()

if(PkgConfig_FOUND)
  pkg_check_modules(hwloc QUIET IMPORTED_TARGET hwloc>=2.0)
endif()
if(NOT hwloc_FOUND)
  list(APPEND missing_packages libhwloc-dev)
endif()

if(missing_packages)
  list(JOIN missing_packages " " missing_packages)
  message(FATAL_ERROR
    "Plait needs libraries that were not found. On Debian or Ubuntu:\n"
    "  sudo apt-get install ${missing_packages}")
endif()
