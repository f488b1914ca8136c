# Tells CPack how to make the Debian package. ./dev package deb sets the paths that Debian wants.
set(CPACK_PACKAGE_CONTACT "The allfold maintainers <maintainers@allfold.invalid>" CACHE STRING
    "Who answers for the package")
set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "collective communications on host and CUDA memory")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
"All-reduce and its family, with send and receive, on one machine or many.
This package has the C library, its headers and the allfold command, a
stand-in for NCCL, and the sources of the layer for MPI programs.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS_PRIVATE_DIRS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
# These are loaded at run time, so dpkg-shlibdeps does not see them.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS liburing2)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libfabric1, libpmix2")

set(staged ${PROJECT_BINARY_DIR}/debian)
file(WRITE ${staged}/shlibs "liballfold 0 allfold (>= ${PROJECT_VERSION})\n")
file(WRITE ${staged}/triggers "activate-noawait ldconfig\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${staged}/shlibs ${staged}/triggers)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

string(TIMESTAMP date "%a, %d %b %Y %H:%M:%S +0000" UTC)
file(WRITE ${staged}/changelog "allfold (${PROJECT_VERSION}) unstable; urgency=medium\n\n"
     "  * Built from the sources of allfold ${PROJECT_VERSION}.\n\n"
     " -- ${CPACK_PACKAGE_CONTACT}  ${date}\n")
execute_process(COMMAND gzip -9nf ${staged}/changelog)
install(FILES ${staged}/changelog.gz packaging/copyright README.md TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN __pycache__ EXCLUDE)
set(page ${staged}/allfold.1)
add_custom_command(OUTPUT ${page}.gz DEPENDS allfold_cli VERBATIM
                   COMMAND help2man --no-info --name "run, measure and inspect allfold jobs"
                           --output ${page} $<TARGET_FILE:allfold_cli>
                   COMMAND gzip -9nf ${page})
add_custom_target(manual_page ALL DEPENDS ${page}.gz)
install(FILES ${page}.gz DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES packaging/lintian-overrides DESTINATION share/lintian/overrides RENAME allfold)
include(CPack)
