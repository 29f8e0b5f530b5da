# The tests compile the same sources against an emulation, so the list is made even without the toolkit.
set(sources cuda_backend.cc
            libraries/lt_descriptors.cc libraries/multiplier.cc libraries/nvidia_libraries.cc
            mixer/card_mixer.cc mixer/mixer_kernels.cu
            runtime/card_backend.cc runtime/device_weights.cc runtime/multiply.cu runtime/runtime.cc
            runtime/sort_uses.cu runtime/weights_aside.cc
            step/around_lstm.cu step/cudnn_descriptors.cc step/cudnn_engine.cc step/device_model.cc
            step/fused_engine.cc step/recurrence.cu step/staging.cc
            sequence/sequence_backend.cc sequence/sequence_kernels.cu sequence/sequence_model.cc
            sequence/sequence_staging.cc)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(TIDEMILL_CUDA_SOURCES ${sources} CACHE INTERNAL "")

if(NOT TIDEMILL_HAS_CUDA)
  return()
endif()

add_library(tidemill_cuda MODULE ${sources} libraries/open_library.cc)
# cuDNN and cuBLASLt are not linked, but loaded for the models that call them.
target_include_directories(tidemill_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR})
target_link_libraries(tidemill_cuda PRIVATE tidemill_compute CUDA::cudart_static ${CMAKE_DL_LIBS})
cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
# A spill fails the build with the toolkit that the kernels were fitted to. Another release allocates registers in its
# own way, and there a slower kernel is better than no Tidemill.
set(ptxas_options --warn-on-spills,--warn-on-local-memory-usage)
if(CUDAToolkit_VERSION MATCHES "^13\\.0\\.")
  string(APPEND ptxas_options ,--warning-as-error)
endif()
target_compile_options(tidemill_cuda PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=${ptxas_options};-lineinfo>")
target_link_options(tidemill_cuda PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
set_target_properties(tidemill_cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
  BUILD_RPATH "${cudnn_folder};${CUDAToolkit_LIBRARY_DIR}"
  UNITY_BUILD OFF
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  CUDA_STANDARD 17)
