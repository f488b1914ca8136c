# Each test runs under every MPI for which the layer was built, and skips where there is none.
file(GLOB sources CONFIGURE_DEPENDS *.c)
foreach(family openmpi mpich)
  set(wrapper)
  if(TARGET allfold_mpi_${family})
    add_executable(mpi_program_${family} ${sources})
    target_link_libraries(mpi_program_${family} PRIVATE mpi_${family} Threads::Threads
                                                        ${CMAKE_DL_LIBS})
    target_compile_options(mpi_program_${family} PRIVATE -O0)
    add_dependencies(mpi_program_${family} allfold_mpi_${family} emulator)
    get_target_property(wrapper allfold_mpi_${family} MPICC)
  endif()
  allfold_package_test(mpi_${family} ${CMAKE_CURRENT_SOURCE_DIR}/test_mpi.py heavy)
  set_property(TEST mpi_${family} APPEND PROPERTY ENVIRONMENT TEST_MPI=${family}
               TEST_MPICC=${wrapper})
  # MPI's ranks spin, and crawl when they must share their cores.
  set_tests_properties(mpi_${family} PROPERTIES RUN_SERIAL ON)
endforeach()

# MPICH's build has all the code, so the linter need not read it twice.
if(TARGET allfold_mpi_openmpi AND TARGET allfold_mpi_mpich)
  set_target_properties(allfold_mpi_openmpi mpi_program_openmpi PROPERTIES
                        EXPORT_COMPILE_COMMANDS OFF)
endif()
