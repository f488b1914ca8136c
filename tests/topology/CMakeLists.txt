# Stands in for NVML when its folder is on LD_LIBRARY_PATH; tests/cli/test_topo.py puts it there.
add_library(mock_nvml MODULE mock_nvml.c)
set_target_properties(mock_nvml PROPERTIES OUTPUT_NAME nvidia-ml SUFFIX .so.1
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/mock)
# By this name, a program that has loaded it gets it from dlopen.
target_link_options(mock_nvml PRIVATE -Wl,-soname,libnvidia-ml.so.1)

allfold_test(atlas test_atlas.c)
target_compile_definitions(test_atlas PRIVATE MOCK_NVML_FILE="$<TARGET_FILE:mock_nvml>")
add_dependencies(test_atlas mock_nvml)
