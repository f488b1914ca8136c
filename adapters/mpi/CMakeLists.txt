# liballfold_mpi_openmpi.so and liballfold_mpi_mpich.so, each where a compiler wrapper is found.
# The sources are installed too, for users to build with another.
set(ALLFOLD_MPICC "mpicc;mpicc.openmpi;mpicc.mpich" CACHE STRING
    "MPI compiler wrappers to build the MPI layer for; the first of each family counts")

file(GLOB sources CONFIGURE_DEPENDS *.c)

# The target mpi_FAMILY stands for the MPI itself; the layer's property MPICC is the wrapper.
function(add_mpi_layer family wrapper)
  execute_process(COMMAND ${wrapper} -show OUTPUT_VARIABLE shown)
  separate_arguments(includes UNIX_COMMAND "${shown}")
  set(libraries ${includes})
  list(FILTER includes INCLUDE REGEX "^-I")
  list(TRANSFORM includes REPLACE "^-I" "")
  list(FILTER libraries INCLUDE REGEX "^-(L|l|Wl,)")
  list(JOIN libraries " " libraries)
  add_library(mpi_${family} INTERFACE IMPORTED GLOBAL)
  target_include_directories(mpi_${family} INTERFACE ${includes})
  target_link_libraries(mpi_${family} INTERFACE "${libraries}")

  set(layer allfold_mpi_${family})
  add_library(${layer} SHARED ${sources})
  target_link_libraries(${layer} PRIVATE allfold mpi_${family} Threads::Threads ${CMAKE_DL_LIBS})
  target_compile_options(${layer} PRIVATE -fno-plt)
  set_target_properties(${layer} PROPERTIES INSTALL_RPATH $ORIGIN MPICC ${wrapper})
  install(TARGETS ${layer})
  message(STATUS "MPI layer: for ${family}, by ${wrapper}")
endfunction()

foreach(wrapper IN LISTS ALLFOLD_MPICC)
  execute_process(COMMAND ${wrapper} -E -dM -include mpi.h -x c /dev/null
                  OUTPUT_VARIABLE macros ERROR_QUIET)
  if(macros MATCHES "#define OPEN_MPI " AND NOT TARGET mpi_openmpi)
    add_mpi_layer(openmpi ${wrapper})
  elseif(macros MATCHES "#define MPICH_VERSION " AND NOT TARGET mpi_mpich)
    add_mpi_layer(mpich ${wrapper})
  endif()
endforeach()

install(DIRECTORY ./ DESTINATION ${CMAKE_INSTALL_DATADIR}/allfold/mpi
        FILES_MATCHING PATTERN *.c PATTERN *.h)
