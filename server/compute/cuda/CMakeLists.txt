# The tests compile the same sources against an emulation, so the list is made even without the toolkit.
set(sources cuda_backend.cc
            runtime/card_backend.cc runtime/device_weights.cc runtime/multiply.cu runtime/runtime.cc
            step/around_lstm.cu step/cudnn_descriptors.cc step/cudnn_engine.cc step/device_model.cc
            step/fused_engine.cc step/recurrence.cu step/staging.cc
            sequence/sequence_backend.cc sequence/sequence_kernels.cu sequence/sequence_model.cc
            sequence/sequence_staging.cc)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
set(TIDEMILL_CUDA_SOURCES ${sources} CACHE INTERNAL "")

if(NOT TIDEMILL_HAS_CUDA)
  return()
endif()

add_library(tidemill_cuda MODULE ${sources})
target_link_libraries(tidemill_cuda PRIVATE tidemill_compute tidemill_cudnn CUDA::cublas CUDA::cudart_static)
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
  UNITY_BUILD OFF
  CXX_VISIBILITY_PRESET hidden
  CUDA_VISIBILITY_PRESET hidden
  CUDA_STANDARD 17)
