# One libFuzzer program with all targets, which ./dev fuzz builds. Other builds only compile it, for
# the compiler's warnings and the linter.
file(GLOB_RECURSE own CONFIGURE_DEPENDS *.c)
include_directories(${CMAKE_CURRENT_SOURCE_DIR})
if(NOT ALLFOLD_FUZZ)
  if(NOT ALLFOLD_SANITIZE)
    add_library(fuzz OBJECT ${own})
    target_link_libraries(fuzz PRIVATE allfold_internal)
  endif()
  return()
endif()

# Compiling is most of a brief run's time, so the library's sources fall into three groups. Those
# that no target reaches are left out; a call to one goes to address 0, and is reported as a crash.
set(unreached "cli/|cuda/|exec/gpu/|transport/(cuda|rdma|uring)/|reduce/(isa_avx|variant)")
# libpmix would dial whatever server a variable names.
string(APPEND unreached "|control/launch/pmix")
# Those that see no outside bytes get neither sanitizers nor the optimiser.
set(trusted "algorithms/|comm/|memory/|plan/|reduce/|select/")
string(APPEND trusted "|exec/(calibrate|offers|progress|queue|route|shape|task)"
                      "|topology/(atlas_discover|member)|transport/(bell|shm/(box|flags)|tcp/loans)")
set(parsers "select/(rule|tuning)")

file(GLOB_RECURSE library CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/*.c)
foreach(source IN LISTS library)
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR}/src ${source})
  if(name MATCHES "^(${unreached})")
    continue()
  elseif(name MATCHES "^(${trusted})" AND NOT name MATCHES "^(${parsers})")
    list(APPEND plain ${source})
  else()
    list(APPEND watched ${source})
  endif()
endforeach()

link_libraries(allfold_headers)
add_library(fuzz_plain OBJECT ${plain})
target_compile_options(fuzz_plain PRIVATE -O0)
target_compile_definitions(fuzz_plain PRIVATE REDUCE_SHARE_LOOPS)

# ASan sees what `null` and `object-size` would, and both processors read unaligned data.
set(checks -O1 -g1 -fno-inline -fsanitize=address,undefined -fno-sanitize-recover=all
           -fno-sanitize=null,object-size,alignment -fno-omit-frame-pointer)
add_library(fuzz_watched OBJECT ${watched})
target_compile_definitions(fuzz_watched PRIVATE rdma_network=absent_network
                                                uring_network=absent_network)
# The depth of the stack means nothing where fibers change it.
target_compile_options(fuzz_watched PRIVATE ${checks} -fsanitize=fuzzer-no-link
                                            -fno-sanitize-coverage=stack-depth)

# The service's buffers lie in mappings of its own, where only its assertions see an overflow.
file(GLOB service ${PROJECT_SOURCE_DIR}/src/aggregate/*.c)
set_source_files_properties(${service} PROPERTIES COMPILE_OPTIONS -UNDEBUG)

add_executable(fuzz ${own})
target_compile_options(fuzz PRIVATE ${checks})
target_link_libraries(fuzz PRIVATE fuzz_plain fuzz_watched)
target_link_options(fuzz PRIVATE -fsanitize=address,undefined,fuzzer -no-pie
                    LINKER:--unresolved-symbols=ignore-all)

set_directory_properties(PROPERTIES CMAKE_CONFIGURE_DEPENDS "${own}")
foreach(source IN LISTS own)
  file(STRINGS ${source} wrapped REGEX "^WRAP\\(")
  list(TRANSFORM wrapped REPLACE "^WRAP\\([^,]*, ([a-z_0-9]+),.*" "LINKER:--wrap=\\1")
  target_link_options(fuzz PRIVATE ${wrapped})
endforeach()
