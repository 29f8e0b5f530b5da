find_package(hwy REQUIRED)

tidemill_library(compute
  SOURCES call_checker.cc network.cc open_backend.cc parameters.cc step_benchmark.cc
          cuda_module.cc failover_backend.cc self_check.cc
          cpu/cpu_backend.cc cpu/kernels.cc cpu/packed_matrix.cc cpu/packed_model.cc cpu/predictor.cc
          cpu/sequence_batch.cc cpu/sequence_encoder.cc cpu/sequence_head.cc cpu/sequence_runner.cc
          cpu/sparse_table.cc cpu/thread_team.cc cpu/trainer.cc
          reference/reference_backend.cc reference/reference_lstm.cc reference/reference_sequence.cc
  PUBLIC tidemill_base
  PRIVATE hwy::hwy ${CMAKE_DL_LIBS})
# Only the multiply-adds that the source names are fused, so that every copy of a loop rounds alike. Without the
# alignment, where the code happens to land moves the speed of a step by 5%.
set_source_files_properties(cpu/kernels.cc PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;-falign-loops=64")

add_subdirectory(cuda)
