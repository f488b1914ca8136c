# Tests that hold the manual to the product, on the harness of ../cli.
foreach(name links reference)
  allfold_python_test(docs_${name} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
endforeach()
foreach(name python_reference walkthrough)
  allfold_package_test(docs_${name} ${CMAKE_CURRENT_SOURCE_DIR}/test_${name}.py)
endforeach()
