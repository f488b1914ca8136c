# It uses the tests' checks. The shared library comes first, so that both sides run the same code.
add_executable(bench_nccl_layer EXCLUDE_FROM_ALL ${CMAKE_CURRENT_LIST_DIR}/nccl_layer.c
               ${PROJECT_SOURCE_DIR}/tests/nccl/program.c)
target_link_libraries(bench_nccl_layer PRIVATE allfold allfold_nccl test_gpu_support)
set_target_properties(bench_nccl_layer PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
target_link_options(bench_nccl_layer PRIVATE LINKER:--exclude-libs,ALL)
