# Built with the tests, whose support it uses.
add_executable(bench_gpu calls.c crew.c data.c limits.c main.c measure.c report.c rows.c)
target_link_libraries(bench_gpu PRIVATE test_gpu_support)
add_dependencies(gpu_programs bench_gpu)
