find_package(Eigen3 REQUIRED NO_MODULE)

tidemill_library(learn
  SOURCES anomaly.cc blend.cc description.cc device_clock.cc device_table.cc exchange.cc forecast_task.cc
          forecaster.cc input_encoder.cc intervals.cc label_head.cc label_task.cc learner.cc learner_parts.cc
          next_token_stager.cc next_token_task.cc options.cc rehearsal_buffer.cc resampler.cc ridge.cc sample_gate.cc
          scale.cc scoreboard.cc sequence_encoder.cc sequence_scale.cc snapshot.cc stager.cc step_runner.cc
          stored_weights.cc table_rows.cc token_prior.cc training_schedule.cc vocabulary.cc waiting_samples.cc
          weight_guard.cc window_pool.cc word_blend.cc words.cc
  PUBLIC tidemill_compute tidemill_log absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::time
  PRIVATE Eigen3::Eigen)
# The loops over a sample's inputs are short, and -O2 would leave them scalar.
if(NOT TIDEMILL_SANITIZE)
  target_compile_options(tidemill_learn PRIVATE -O3 -fno-trapping-math)
endif()
