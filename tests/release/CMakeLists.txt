# Tests of the source archive, the Debian package and the ABI. ./dev release-check goes further.
foreach(name abi packages)
  allfold_package_test(release_${name} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py heavy)
endforeach()
