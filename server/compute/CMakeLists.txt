find_package(hwy REQUIRED)

tidemill_library(compute
  SOURCES cuda_module.cc network.cc open_backend.cc parameters.cc
          bench/step_benchmark.cc
          cpu/available_cores.cc cpu/cpu_backend.cc cpu/cpu_mixer.cc cpu/packed_model.cc cpu/thread_team.cc
          cpu/kernels/kernels.cc cpu/kernels/packed_matrix.cc
          cpu/sequence/sequence_batch.cc cpu/sequence/sequence_head.cc cpu/sequence/sequence_lstm.cc
          cpu/sequence/sequence_runner.cc cpu/sequence/sparse_table.cc
          cpu/step/predictor.cc cpu/step/trainer.cc
          guard/call_checker.cc guard/failover_backend.cc guard/guarded_mixer.cc guard/safety_copy.cc
          guard/self_check.cc
          reference/reference_backend.cc reference/reference_lstm.cc reference/reference_mixer.cc
          reference/reference_sequence.cc
  PUBLIC tidemill_base
  PRIVATE hwy::hwy ${CMAKE_DL_LIBS})
# Only the multiply-adds that the source names are fused, so that every copy of a loop rounds alike. Without the
# alignment, where the code happens to land moves the speed of a step by 5%.
set_source_files_properties(cpu/kernels/kernels.cc PROPERTIES COMPILE_OPTIONS 
  "-ffp-contract=off;-falign-loops=64;$<$<CONFIG:Demo>:-O2>")

add_subdirectory(cuda)
