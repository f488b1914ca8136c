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
                        BUILD_RPATH_USE_ORIGIN ON INSTALL_RPATH "$ORIGIN/${CMAKE_INSTALL_LIBDIR}")
  # The stable ABI has the buffer protocol from 3.11 on. Builds without a GIL have none.
  if(Python_VERSION VERSION_GREATER_EQUAL 3.11 AND NOT Python_SOABI MATCHES "[0-9]t-")
    target_compile_definitions(python_core PRIVATE Py_LIMITED_API=0x030b0000)
    set_target_properties(python_core PROPERTIES SUFFIX .abi3.so)
  endif()
endif()

if(SKBUILD)
  install(TARGETS python_core DESTINATION .)
  install(FILES _allfold_torch.py DESTINATION ${SKBUILD_PLATLIB_DIR})
  return()
endif()

# The same layout in the build tree, by links, so that PYTHONPATH=BUILD/python imports it.
function(link_into_package target name)
  get_filename_component(folder ${CMAKE_CURRENT_BINARY_DIR}/${name} DIRECTORY)
  file(MAKE_DIRECTORY ${folder})
  get_filename_component(folder ${folder} REALPATH)
  get_filename_component(target ${target} REALPATH)
  file(RELATIVE_PATH target ${folder} ${target})
  file(CREATE_LINK ${target} ${CMAKE_CURRENT_BINARY_DIR}/${name} SYMBOLIC)
endfunction()

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py allfold/*)
list(FILTER modules EXCLUDE REGEX "__pycache__$")
foreach(module IN LISTS modules)
  link_into_package(${CMAKE_CURRENT_SOURCE_DIR}/${module} ${module})
endforeach()
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/bin ${PROJECT_BINARY_DIR}/lib)
link_into_package(${PROJECT_BINARY_DIR}/bin allfold/bin)
link_into_package(${PROJECT_BINARY_DIR}/lib allfold/lib)
link_into_package(${PROJECT_SOURCE_DIR}/include allfold/include)
link_into_package(${PROJECT_SOURCE_DIR}/adapters/torch allfold/share/allfold/torch)

# PyTorch finds the backend by the package's entry point.
file(STRINGS ${PROJECT_SOURCE_DIR}/pyproject.toml entry_point REGEX "^allfold = .*torch")
string(REPLACE "\"" "" entry_point "${entry_point}")
set(record ${CMAKE_CURRENT_BINARY_DIR}/allfold-${PROJECT_VERSION}.dist-info)
file(WRITE ${record}/METADATA "Metadata-Version: 2.1\nName: allfold\nVersion: ${PROJECT_VERSION}\n")
file(WRITE ${record}/entry_points.txt "[torch.backends]\n${entry_point}\n")
