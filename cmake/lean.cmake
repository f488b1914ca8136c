# For cmake -C: the quickest build that says most. It has clang's warnings as errors, none of the
# optional dependencies, and the debugging information from which tools/abi reads the types.
set(CMAKE_C_COMPILER clang CACHE STRING "")
set(CMAKE_C_FLAGS_RELEASE "-O0 -gdwarf-4 -DREDUCE_SHARE_LOOPS" CACHE STRING "")
set(ALLFOLD_WERROR ON CACHE BOOL "")
set(ALLFOLD_NVCC OFF CACHE STRING "")
set(ALLFOLD_MPICC "" CACHE STRING "")
set(LIBFABRIC_INCLUDE_DIR OFF CACHE STRING "")
set(ALLFOLD_FOUND_LIBURING OFF CACHE STRING "")
