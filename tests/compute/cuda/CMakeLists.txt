add_library(tidemill_gpu_cases OBJECT gpu_cases.cc mixer_cases.cc)
target_compile_options(tidemill_gpu_cases PRIVATE -O0)
target_link_libraries(tidemill_gpu_cases PUBLIC tidemill_backend_suite)

# ThreadSanitizer cannot follow the emulation's fibres.
if(NOT TIDEMILL_SANITIZE MATCHES thread)
  add_library(tidemill_emulation OBJECT emulation/cublas_lt.cc emulation/cudnn.cc emulation/open_library.cc
                                        emulation/runtime.cc emulation/threads.cc)
  target_link_libraries(tidemill_emulation PRIVATE tidemill_base)
  target_include_directories(tidemill_emulation PUBLIC emulation/include ${PROJECT_SOURCE_DIR})

  # The module's own sources, compiled as C++ against the emulation's stand-ins for NVIDIA's headers.
  add_library(tidemill_emulated_cuda SHARED ${TIDEMILL_CUDA_SOURCES})
  set_source_files_properties(${TIDEMILL_CUDA_SOURCES} PROPERTIES LANGUAGE CXX)
  set_target_properties(tidemill_emulated_cuda PROPERTIES UNITY_BUILD OFF)  # as the module is
  target_compile_options(tidemill_emulated_cuda PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
  target_link_libraries(tidemill_emulated_cuda PRIVATE tidemill_emulation tidemill_compute ${CMAKE_DL_LIBS})
  if(TIDEMILL_HAS_CUDA)
    set_target_properties(tidemill_emulated_cuda PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # or they are linted twice
  endif()
  target_link_options(tidemill_emulated_cuda PRIVATE LINKER:--exclude-libs,ALL)

  tidemill_test(cuda_emulated SOURCES emulated_test.cc emulated_libraries_test.cc failover_test.cc guarded_mixer_test.cc
                                      open_backend_test.cc
                LIBRARIES tidemill_emulated_cuda tidemill_gpu_cases tidemill_sequence_suite)
  target_compile_definitions(cuda_emulated_test PRIVATE EMULATED_MODULE="$<TARGET_FILE:tidemill_emulated_cuda>")
endif()

if(TIDEMILL_HAS_CUDA)
  set(without_a_card libraries/lt_descriptors.cc libraries/nvidia_libraries.cc libraries/open_library.cc
                     runtime/runtime.cc step/cudnn_descriptors.cc)
  list(TRANSFORM without_a_card PREPEND ${PROJECT_SOURCE_DIR}/server/compute/cuda/)
  tidemill_test(cuda_libraries SOURCES libraries_test.cc ${without_a_card}
                LIBRARIES tidemill_compute tidemill_cudnn CUDA::cublasLt CUDA::cudart_static)
  target_compile_definitions(cuda_libraries_test PRIVATE CUDA_MODULE="$<TARGET_FILE:tidemill_cuda>")
  add_dependencies(cuda_libraries_test tidemill_cuda)

  # These need a card, so CTest does not know them: scripts/gpu-check.sh bundles them.
  add_executable(card_suite card_suite.cc)
  target_compile_options(card_suite PRIVATE -O0)
  target_link_libraries(card_suite PRIVATE tidemill_gpu_cases tidemill_sequence_suite GTest::gtest_main)
  add_executable(card_benchmark card_benchmark.cc)
  target_link_libraries(card_benchmark PRIVATE tidemill_compute)
endif()
