# One build serves both kinds of install. A C++ one has the usual tree, and the component `wheel`
# keeps everything inside the Python package.
function(plait_add_to_wheel target folder)
  install(TARGETS ${target} DESTINATION plait/${folder} COMPONENT wheel EXCLUDE_FROM_ALL)
endfunction()
plait_add_to_wheel(plait lib)
plait_add_to_wheel(plait_cli bin)

include(CMakePackageConfigHelpers)
set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/plait)
install(TARGETS plait EXPORT plait)
install(TARGETS plait_cli)
install(DIRECTORY include/plait TYPE INCLUDE)
install(EXPORT plait NAMESPACE plait:: FILE plait-config.cmake DESTINATION ${config_folder})
write_basic_package_version_file(plait-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/plait-config-version.cmake DESTINATION ${config_folder})

file(RELATIVE_PATH library_from_command /${CMAKE_INSTALL_BINDIR} /${CMAKE_INSTALL_LIBDIR})
set_target_properties(plait_cli PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib;$ORIGIN/${library_from_command}")
