# Sets TIDEMILL_HAS_CUDA, and turns on the CUDA language, if the toolkit and cuDNN 9 are both there.
# CUDAToolkit_ROOT and CUDNN_ROOT say where, if they are not in the usual places.

set(TIDEMILL_HAS_CUDA OFF)
if(NOT TIDEMILL_CUDA)
  return()
endif()

# In a project that requires 3.25, Debian 12's CMake marks a library as deprecated that new toolkits lack, and fails.
set(required_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
find_package(CUDAToolkit 12.0 QUIET)
set(CMAKE_MINIMUM_REQUIRED_VERSION ${required_cmake})
find_path(CUDNN_INCLUDE_DIR cudnn_adv.h HINTS ${CUDNN_ROOT}/include ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${CUDNN_ROOT}/lib ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE OR NOT TARGET CUDA::cublasLt
   OR NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "No CUDA back end: it needs the CUDA toolkit (12 or later) with cuBLAS, and cuDNN 9")
  return()
endif()

# Turing, Ampere (two kinds, which Ada runs too), Hopper and Blackwell (two kinds), as far as this nvcc knows them. The
# newest also goes in as PTX, for later cards. 87 and 110 exist only beside Arm cores.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  execute_process(COMMAND ${CUDAToolkit_NVCC_EXECUTABLE} --list-gpu-code OUTPUT_VARIABLE known_architectures)
  set(wanted_architectures 75 80 86 87 90 100 110 120)
  if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
    list(REMOVE_ITEM wanted_architectures 87 110)
  endif()
  foreach(architecture ${wanted_architectures})
    if(known_architectures MATCHES "sm_${architecture}\n")
      list(APPEND architectures ${architecture}-real)
      set(newest_architecture ${architecture})
    endif()
  endforeach()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures} ${newest_architecture}-virtual CACHE STRING "The GPUs to build for.")
endif()

if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
enable_language(CUDA)

add_library(tidemill_cudnn INTERFACE IMPORTED)
target_include_directories(tidemill_cudnn INTERFACE ${CUDNN_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
target_link_libraries(tidemill_cudnn INTERFACE ${CUDNN_LIBRARY})
set(TIDEMILL_HAS_CUDA ON)
message(STATUS "CUDA back end: toolkit ${CUDAToolkit_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES}")
