# libnccl.so.2, in a folder of its own so that only programs that ask for it get it.
set(folder allfold/nccl)
file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(allfold_nccl SHARED ${sources})
add_dependencies(allfold_nccl allfold)
target_include_directories(allfold_nccl PUBLIC include PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(allfold_nccl PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(allfold_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2 C_VISIBILITY_PRESET hidden
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder})

# Profilers define ncclX and call pncclX, so each function has both names, and calls within the
# library stay within it. nodelete: its threads outlive a dlclose.
set(aliases)
foreach(file include/nccl.h unserved.c)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(STRINGS ${file} lines REGEX "^(ncclResult_t|const char|UNSERVED|REFUSE|EXPORTED)")
  string(REGEX MATCHALL "[ *(]nccl[A-Za-z0-9]+(\\(|, [A-Z(-])" names "${lines}")
  list(TRANSFORM names REPLACE "^.([A-Za-z0-9]+).*" "LINKER:--defsym=p\\1=\\1")
  list(APPEND aliases ${names})
endforeach()
target_link_options(allfold_nccl PRIVATE ${aliases} LINKER:-Bsymbolic-functions LINKER:-z,nodelete)

install(TARGETS allfold_nccl DESTINATION ${CMAKE_INSTALL_LIBDIR}/${folder})
install(FILES include/nccl.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${folder})
