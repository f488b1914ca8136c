# Installs the library and its headers, with a pkg-config file and a CMake package.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/allfold)
if(SKBUILD)
  # A wheel would turn links into copies of the library, so the linker gets a script instead.
  set_target_properties(allfold PROPERTIES VERSION 0)
  install(TARGETS allfold EXPORT allfold LIBRARY NAMELINK_SKIP)
  file(WRITE ${PROJECT_BINARY_DIR}/liballfold.so "INPUT(liballfold.so.0)\n")
  install(FILES ${PROJECT_BINARY_DIR}/liballfold.so TYPE LIB)
else()
  install(TARGETS allfold EXPORT allfold)
endif()
install(DIRECTORY include/ TYPE INCLUDE)
install(EXPORT allfold NAMESPACE allfold:: FILE allfold-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(allfold-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/allfold-config-version.cmake DESTINATION ${package_dir})

# Paths relative to the file itself, so that the installed tree can be moved.
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
if(NOT CMAKE_SKIP_INSTALL_RPATH)
  set(pc_rpath " -Wl,-rpath,\${libdir}")
endif()
configure_file(cmake/allfold.pc.in allfold.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/allfold.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(ALLFOLD_DEB)
  include(cmake/deb.cmake)
else()
  install(FILES LICENSE TYPE DOC)
endif()
