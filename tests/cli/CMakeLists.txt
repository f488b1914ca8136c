# Every test_*.py here tries the built command, on the harness in harness.py.
find_program(PYTHON3 python3 REQUIRED)

function(allfold_python_test name script)
  add_test(NAME ${name} COMMAND ${PYTHON3} -B ${script})
  allfold_schedule(${name})
  set(environment
      PYTHONPATH=${PROJECT_SOURCE_DIR}/tests/cli TEST_BUILD=${PROJECT_BINARY_DIR}
      TEST_CMAKE=${CMAKE_COMMAND} TEST_CC=${CMAKE_C_COMPILER} TEST_SANITIZE=${ALLFOLD_SANITIZE})
  set_tests_properties(${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 900
                       ENVIRONMENT "${environment}")
endfunction()

# Preloaded, it spoils results, to show that the benchmarks notice.
add_library(spoiler MODULE spoiler.c)
target_link_libraries(spoiler PRIVATE allfold_headers)

# Ranks that hang in chosen ways, for allfold status.
add_executable(stuck stuck.c)
target_link_libraries(stuck PRIVATE allfold)

# Ranks that step through a call, for the count of its instructions, which depends on the compiler.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT ALLFOLD_SANITIZE)
  add_executable(stepper stepper.c)
  target_link_libraries(stepper PRIVATE allfold ${CMAKE_DL_LIBS})
  string(REGEX MATCH "^[0-9]+" major ${CMAKE_C_COMPILER_VERSION})
  file(GENERATE OUTPUT $<TARGET_FILE:stepper>.build
       CONTENT "${CMAKE_C_COMPILER_ID} ${major} $<CONFIG>")
endif()

file(GLOB scripts CONFIGURE_DEPENDS test_*.py)
foreach(script IN LISTS scripts)
  string(REGEX REPLACE ".*/test_(.*)\\.py$" "cli_\\1" name ${script})
  allfold_python_test(${name} ${script})
endforeach()
