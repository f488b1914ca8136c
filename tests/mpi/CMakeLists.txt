# Each test runs under every MPI for which the layer was built, and skips where there is none.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(family openmpi mpich)
  if(TARGET allfold_mpi_${family})
    add_executable(mpi_program_${family} ${sources})
    target_link_libraries(mpi_program_${family} PRIVATE mpi_${family} Threads::Threads
                                                        ${CMAKE_DL_LIBS})
    target_compile_options(mpi_program_${family} PRIVATE -O0)
    add_dependencies(mpi_program_${family} allfold_mpi_${family})
  endif()
  allfold_package_test(mpi_${family} ${CMAKE_CURRENT_SOURCE_DIR}/test_mpi.py heavy)
  set_property(TEST mpi_${family} APPEND PROPERTY ENVIRONMENT TEST_MPI=${family})
  # MPI's ranks spin, and crawl when they must share their cores.
  set_tests_properties(mpi_${family} PROPERTIES RUN_SERIAL ON)
endforeach()
