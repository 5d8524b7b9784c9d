find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

function(plait_ask_python variable expression)
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import nanobind, numpy; print(${expression})"
    OUTPUT_VARIABLE answer OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(${variable} ${answer} PARENT_SCOPE)
endfunction()
plait_ask_python(nanobind_ROOT "nanobind.cmake_dir()")
plait_ask_python(numpy_include "numpy.get_include()")
find_package(nanobind CONFIG REQUIRED)

file(GLOB binding_sources CONFIGURE_DEPENDS python/bindings/*.cc)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_core SYSTEM PRIVATE ${numpy_include})
target_link_libraries(_core PRIVATE plait plait_internal)
plait_precompile(_core <nanobind/nanobind.h>)
set_target_properties(_core PROPERTIES INSTALL_RPATH "$ORIGIN/lib")
plait_add_to_wheel(_core .)
install(FILES python/_plait_autoload.py DESTINATION . COMPONENT wheel EXCLUDE_FROM_ALL)
