# Training on the PyTorch backend, with the PyTorch that tests/torch installs.
allfold_package_test(training ${CMAKE_CURRENT_SOURCE_DIR}/test_training.py heavy)
