include(${PROJECT_SOURCE_DIR}/cmake/cuda.cmake)
if(allfold_has_kernels)
  allfold_embed_kernels(${CMAKE_CURRENT_LIST_DIR}/gpu/device/kernels.cu
                        ${CMAKE_CURRENT_LIST_DIR}/gpu/kernels.c)
endif()
