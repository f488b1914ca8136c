# The backend is shipped as source: the Python package compiles it against the user's PyTorch.
if(SKBUILD)
  install(DIRECTORY ./ DESTINATION share/allfold/torch PATTERN CMakeLists.txt EXCLUDE)
endif()
