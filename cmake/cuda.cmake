# Finds nvcc and embeds the GPU kernels. Nothing else of the CUDA toolkit is used, and without nvcc
# the library refuses CUDA memory.
include_guard(DIRECTORY)

set(ALLFOLD_CUDA AUTO CACHE STRING "Build the GPU kernels: ON, OFF, or AUTO for when nvcc works")
set(ALLFOLD_CUDA_ARCHITECTURES "80;90" CACHE STRING
    "GPUs that get machine code; the driver compiles the embedded PTX for others")

# Flushing, fused multiply-add and approximate division would change the defined result.
set(nvcc_flags --fatbin -std=c++17 --fmad=false --ftz=false --prec-div=true -Xfatbin -compress-all)
list(TRANSFORM ALLFOLD_CUDA_ARCHITECTURES PREPEND sm_ OUTPUT_VARIABLE nvcc_codes)
list(APPEND nvcc_codes compute_75)
list(JOIN nvcc_codes "," nvcc_codes)
list(APPEND nvcc_flags "--generate-code=arch=compute_75,code=[${nvcc_codes}]")

# An nvcc may be too old, or refuse this machine's C++ compiler.
function(allfold_try_nvcc problem)
  find_program(ALLFOLD_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin NO_CMAKE_FIND_ROOT_PATH)
  if(NOT ALLFOLD_NVCC)
    set(${problem} "nvcc was not found" PARENT_SCOPE)
  elseif(NOT ALLFOLD_NVCC_PROVEN STREQUAL "${ALLFOLD_NVCC} ${nvcc_codes}")
    set(trial ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_trial)
    file(WRITE ${trial}.cu "__global__ void trial() {}\n")
    execute_process(COMMAND ${ALLFOLD_NVCC} ${nvcc_flags} ${trial}.cu -o ${trial}.fatbin
                    RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
    if(failed)
      set(${problem} "${ALLFOLD_NVCC} does not work (${failed}): ${output}" PARENT_SCOPE)
    else()
      set(ALLFOLD_NVCC_PROVEN "${ALLFOLD_NVCC} ${nvcc_codes}" CACHE INTERNAL "")
    endif()
  endif()
endfunction()

set(nvcc_problem "")
if(ALLFOLD_CUDA)
  allfold_try_nvcc(nvcc_problem)
else()
  set(nvcc_problem "ALLFOLD_CUDA is off")
endif()

set(allfold_has_kernels OFF)
if(nvcc_problem STREQUAL "")
  set(allfold_has_kernels ON)
  message(STATUS "GPU kernels: ${nvcc_codes}, by ${ALLFOLD_NVCC}")
elseif(ALLFOLD_CUDA AND NOT ALLFOLD_CUDA STREQUAL "AUTO")
  message(FATAL_ERROR "ALLFOLD_CUDA is on, but ${nvcc_problem}")
else()
  message(STATUS "GPU kernels: none, because ${nvcc_problem}")
endif()

# Compiles `source`, and names the result ALLFOLD_KERNEL_IMAGE in the C file `holder`.
function(allfold_embed_kernels source holder)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/exec/gpu/*h)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  add_custom_command(
    OUTPUT ${image}
    COMMAND ${ALLFOLD_NVCC} ${nvcc_flags} -I${PROJECT_SOURCE_DIR}/include
            -I${PROJECT_SOURCE_DIR}/src ${source} -o ${image}
    DEPENDS ${source} ${headers} ${PROJECT_SOURCE_DIR}/src/plan/signature.h
    COMMENT "Building the GPU kernels"
    VERBATIM)
  set_source_files_properties(${holder} PROPERTIES OBJECT_DEPENDS ${image}
                              COMPILE_DEFINITIONS "ALLFOLD_KERNEL_IMAGE=\"${image}\"")
endfunction()
