cmake_minimum_required(VERSION 3.18)

file(STRINGS include/allfold.h version_lines REGEX "^#define ALLFOLD_VERSION_")
string(REGEX MATCHALL "[0-9]+" version_parts "${version_lines}")
list(JOIN version_parts "." version)
project(allfold VERSION ${version} LANGUAGES C
        DESCRIPTION "Collective communications on host and CUDA memory")

option(ALLFOLD_TESTS "Build the tests" OFF)
option(ALLFOLD_WERROR "Treat warnings as errors" OFF)
set(ALLFOLD_TEST_PYTHON python3 CACHE STRING "The Python that has what the package's tests import")
set(ALLFOLD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")
set(ALLFOLD_TESTS_LEFT_OUT "" CACHE STRING "A pattern for tests whose programs need not be built")
option(ALLFOLD_DEB "Let CPack make a Debian package, as ./dev package deb does" OFF)
option(ALLFOLD_FUZZ "Build the fuzzer, with clang, as ./dev fuzz does" OFF)
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries go, below the prefix")
include(GNUInstallDirs)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -fno-semantic-interposition
                    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes>
                    $<$<BOOL:${ALLFOLD_WERROR}>:-Werror>)
# For code that takes longer to optimise than to run. ASan's checks make that slower still; under
# TSan inlining pays, since it records every call.
set(light_optimisation -O1)
if(ALLFOLD_SANITIZE MATCHES address)
  set(light_optimisation -Og)
endif()
if(ALLFOLD_SANITIZE)
  add_compile_options(-fsanitize=${ALLFOLD_SANITIZE} -fno-sanitize-recover=all ${light_optimisation}
                      -g1 -fno-omit-frame-pointer)
  # The sanitizers' tables hold megabytes of pointers, which each start would have to relocate.
  add_link_options(-fsanitize=${ALLFOLD_SANITIZE}
                   $<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-no-pie>)
endif()

find_package(Threads REQUIRED)
find_package(OpenSSL COMPONENTS Crypto)
if(NOT OpenSSL_FOUND)
  message(FATAL_ERROR "libcrypto was not found. On Debian and Ubuntu, install libssl-dev.")
endif()
find_path(HWLOC_INCLUDE_DIR hwloc.h)
find_library(HWLOC_LIBRARY hwloc)
if(NOT HWLOC_INCLUDE_DIR OR NOT HWLOC_LIBRARY)
  message(FATAL_ERROR "hwloc was not found. On Debian and Ubuntu, install libhwloc-dev.")
endif()

add_subdirectory(src)
add_subdirectory(adapters)
if(SKBUILD OR (ALLFOLD_TESTS AND NOT ALLFOLD_SANITIZE))
  add_subdirectory(python)
endif()
include(cmake/install.cmake)
if(ALLFOLD_TESTS)
  enable_testing()
  include(cmake/schedule.cmake)
  include(cmake/layer_tests.cmake)
  add_subdirectory(tests)
  add_subdirectory(bench/layers)
  add_subdirectory(bench/recovery)
  add_subdirectory(bench/survive)
elseif(ALLFOLD_FUZZ)
  add_subdirectory(tests/fuzz)
endif()
