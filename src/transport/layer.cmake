# A transport that needs a library has a transport.cmake. If that finds the library's headers, it
# defines ALLFOLD_HAS_<NAME> for this layer; if not, it calls allfold_leave_out(<folder>).
function(allfold_leave_out folder)
  file(GLOB_RECURSE unused ${PROJECT_SOURCE_DIR}/src/transport/${folder}/*.c)
  set_source_files_properties(${unused} PROPERTIES HEADER_FILE_ONLY ON)
  target_compile_definitions(allfold_transport PRIVATE ${folder}_network=absent_network)
  message(STATUS "The transport ${folder} is left out: its library's headers were not found")
endfunction()

file(GLOB optional CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/*/transport.cmake)
foreach(rules IN LISTS optional)
  include(${rules})
endforeach()
