# These tests need only the driver, and skip where there is no GPU.
file(GLOB programs CONFIGURE_DEPENDS test_*.c)
file(GLOB support CONFIGURE_DEPENDS *.c)
list(REMOVE_ITEM support ${programs})
add_library(test_gpu_support STATIC ${support})
target_link_libraries(test_gpu_support PUBLIC test_scenes)

add_custom_target(gpu_programs)
foreach(program IN LISTS programs)
  string(REGEX REPLACE ".*/test_(.*)\\.c$" "\\1" name ${program})
  allfold_test(gpu_${name} ${program})
  target_link_libraries(test_gpu_${name} PRIVATE test_gpu_support)
  add_dependencies(gpu_programs test_gpu_${name})
endforeach()
# It watches the device's free memory.
set_tests_properties(gpu_memory PROPERTIES RUN_SERIAL ON)

add_subdirectory(${PROJECT_SOURCE_DIR}/bench/gpu ${PROJECT_BINARY_DIR}/bench/gpu)
