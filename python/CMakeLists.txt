# The Python package. Its folder is an installation prefix too, with bin, include, lib and share.
if(NOT SKBUILD)
  find_program(Python_EXECUTABLE ${ALLFOLD_TEST_PYTHON})
endif()
find_package(Python 3.10 COMPONENTS Interpreter Development.Module)
if(NOT Python_FOUND AND SKBUILD)
  message(FATAL_ERROR "Python's headers were not found. On Debian and Ubuntu, install python3-dev.")
endif()

set(package ${CMAKE_CURRENT_BINARY_DIR}/allfold)
if(Python_FOUND)
  file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
  Python_add_library(python_core MODULE ${sources})
  target_link_libraries(python_core PRIVATE allfold ${CMAKE_DL_LIBS})
  set_target_properties(python_core PROPERTIES OUTPUT_NAME _core SUFFIX .${Python_SOABI}.so
                        LIBRARY_OUTPUT_DIRECTORY ${package} C_VISIBILITY_PRESET hidden
                        INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
  # The stable ABI has the buffer protocol from 3.11 on. Builds without a GIL have none.
  if(Python_VERSION VERSION_GREATER_EQUAL 3.11 AND NOT Python_SOABI MATCHES "[0-9]t-")
    target_compile_definitions(python_core PRIVATE Py_LIMITED_API=0x030b0000)
    set_target_properties(python_core PROPERTIES SUFFIX .abi3.so)
  endif()
endif()

if(SKBUILD)
  install(TARGETS python_core DESTINATION .)
  install(FILES _allfold_torch.py DESTINATION ${SKBUILD_PLATLIB_DIR} OPTIONAL)
  return()
endif()

# The same layout in the build tree, by links, so that PYTHONPATH=BUILD/python imports it.
file(MAKE_DIRECTORY ${package}/share/allfold)
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py allfold/*)
list(FILTER modules EXCLUDE REGEX "__pycache__$")
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${CMAKE_CURRENT_BINARY_DIR}/${module}
       SYMBOLIC)
endforeach()
file(CREATE_LINK ${PROJECT_BINARY_DIR}/bin ${package}/bin SYMBOLIC)
file(CREATE_LINK ${PROJECT_BINARY_DIR}/lib ${package}/lib SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include ${package}/include SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/adapters/torch ${package}/share/allfold/torch SYMBOLIC)

# PyTorch finds the backend by the package's entry point.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry_point REGEX "^allfold = .*torch")
string(REPLACE "\"" "" entry_point "${entry_point}")
set(record ${CMAKE_CURRENT_BINARY_DIR}/allfold-${PROJECT_VERSION}.dist-info)
file(WRITE ${record}/METADATA "Metadata-Version: 2.1\nName: allfold\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${record}/entry_points.txt "[torch.backends]\n${entry_point}\n")
