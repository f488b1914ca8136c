add_library(bench_python_loop MODULE ${CMAKE_CURRENT_LIST_DIR}/python_loop.c)
target_link_libraries(bench_python_loop PRIVATE allfold)
