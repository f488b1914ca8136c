# Finds nvcc and embeds the GPU kernels. Nothing else of the CUDA toolkit is used, and without nvcc
# the library refuses CUDA memory.
include_guard(DIRECTORY)

set(ALLFOLD_CUDA AUTO CACHE STRING "Build the GPU kernels: ON, OFF, or AUTO for when nvcc works")
set(ALLFOLD_CUDA_ARCHITECTURES "" CACHE STRING
    "GPUs that get machine code, such as 80;90; the driver compiles the embedded PTX for others")
set(usual_codes sm_75 sm_80 sm_90 sm_100 sm_120)

# Those that were asked for, or else the usual ones that this nvcc knows.
function(allfold_choose_codes result)
  list(TRANSFORM ALLFOLD_CUDA_ARCHITECTURES PREPEND sm_ OUTPUT_VARIABLE codes)
  if(NOT codes)
    execute_process(COMMAND ${ALLFOLD_NVCC} --list-gpu-code OUTPUT_VARIABLE known ERROR_QUIET)
    foreach(code IN LISTS usual_codes)
      if(known MATCHES "${code}\n")
        list(APPEND codes ${code})
      endif()
    endforeach()
  endif()
  list(APPEND codes compute_75)
  list(JOIN codes "," codes)
  set(${result} ${codes} PARENT_SCOPE)
endfunction()

# An nvcc may be too old, or refuse this machine's C++ compiler.
function(allfold_try_nvcc problem)
  if(ALLFOLD_NVCC_PROVEN STREQUAL "${ALLFOLD_NVCC} ${nvcc_codes}")
    return()
  endif()
  set(trial ${PROJECT_BINARY_DIR}/CMakeFiles/nvcc_trial)
  file(WRITE ${trial}.cu "__global__ void trial() {}\n")
  execute_process(COMMAND ${ALLFOLD_NVCC} ${nvcc_flags} ${trial}.cu -o ${trial}.fatbin
                  RESULT_VARIABLE failed OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(failed)
    set(${problem} "${ALLFOLD_NVCC} does not work (${failed}): ${output}" PARENT_SCOPE)
  else()
    set(ALLFOLD_NVCC_PROVEN "${ALLFOLD_NVCC} ${nvcc_codes}" CACHE INTERNAL "")
  endif()
endfunction()

set(nvcc_problem "")
if(ALLFOLD_CUDA)
  find_program(ALLFOLD_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda
               PATH_SUFFIXES bin NO_CMAKE_FIND_ROOT_PATH)
endif()
if(NOT ALLFOLD_CUDA)
  set(nvcc_problem "ALLFOLD_CUDA is off")
elseif(NOT ALLFOLD_NVCC)
  set(nvcc_problem "nvcc was not found")
else()
  allfold_choose_codes(nvcc_codes)
  # Flushing, fused multiply-add and approximate division would change the defined result.
  set(nvcc_flags --fatbin -std=c++17 --fmad=false --ftz=false --prec-div=true --threads 0
                 -Xfatbin -compress-all "--generate-code=arch=compute_75,code=[${nvcc_codes}]")
  allfold_try_nvcc(nvcc_problem)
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

if(POLICY CMP0116)
  cmake_policy(SET CMP0116 NEW)
endif()

# Compiles `source`, and names the result ALLFOLD_KERNEL_IMAGE in the C file `holder`.
function(allfold_embed_kernels source holder)
  set(image ${CMAKE_CURRENT_BINARY_DIR}/kernels.fatbin)
  if(POLICY CMP0116)
    set(headers DEPFILE ${image}.d)
  else() # Before CMake 3.20, only Ninja reads such a file.
    file(GLOB_RECURSE headers ${PROJECT_SOURCE_DIR}/include/*.h ${PROJECT_SOURCE_DIR}/src/*h)
  endif()
  add_custom_command(
    OUTPUT ${image}
    COMMAND ${ALLFOLD_NVCC} ${nvcc_flags} -I${PROJECT_SOURCE_DIR}/include
            -I${PROJECT_SOURCE_DIR}/src ${source} -o ${image} -MD -MF ${image}.d
    DEPENDS ${source} ${headers}
    COMMENT "Building the GPU kernels"
    VERBATIM)
  set_source_files_properties(${holder} PROPERTIES OBJECT_DEPENDS ${image}
                              COMPILE_DEFINITIONS "ALLFOLD_KERNEL_IMAGE=\"${image}\"")
endfunction()
