# The PyTorch backend, on the PyTorch of ALLFOLD_TEST_PYTHON.
allfold_package_test(torch_build ${CMAKE_CURRENT_SOURCE_DIR}/test_build.py heavy)
allfold_package_test(torch_jobs ${CMAKE_CURRENT_SOURCE_DIR}/test_jobs.py heavy)
