# The Python package. Its folder is an installation prefix too, with bin, include, lib and share.
set(package ${CMAKE_CURRENT_BINARY_DIR}/allfold)

if(SKBUILD)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/adapters/torch DESTINATION share/allfold OPTIONAL)
  return()
endif()

# The same layout in the build tree, by links, so that PYTHONPATH=BUILD/python imports it.
file(MAKE_DIRECTORY ${package}/share/allfold)
file(GLOB modules CONFIGURE_DEPENDS allfold/*)
list(FILTER modules EXCLUDE REGEX "__pycache__$")
foreach(part IN LISTS modules ITEMS ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib
                                    ${PROJECT_SOURCE_DIR}/include)
  get_filename_component(name ${part} NAME)
  file(CREATE_LINK ${part} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/adapters/torch ${package}/share/allfold/torch SYMBOLIC)
