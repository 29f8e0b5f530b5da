find_package(Eigen3 REQUIRED NO_MODULE)

# Apart from the rest, since pretraining uses it to make the weights that the rest holds.
tidemill_library(seasonal_memory
  SOURCES seasons/known_effect.cc seasons/memory.cc seasons/profile_learning.cc seasons/profiles.cc
  PUBLIC tidemill_compute
  PRIVATE absl::inlined_vector Eigen3::Eigen)

find_package(hwy REQUIRED)
tidemill_library(value_kernels SOURCES kernels/value_kernels.cc PUBLIC tidemill_base PRIVATE hwy::hwy)
# Only the multiply-adds that the source names are fused, so that a kernel rounds as the scalar code beside it does.
set_source_files_properties(kernels/value_kernels.cc PROPERTIES COMPILE_OPTIONS "-ffp-contract=off;$<$<CONFIG:Demo>:-O2>")

tidemill_library(incidents
  SOURCES incidents/incident_watch.cc incidents/ledger.cc incidents/limit_rules.cc incidents/silence.cc
          incidents/stuck_rule.cc incidents/wording.cc
          incidents/anomaly/anomaly_rule.cc incidents/anomaly/anomaly_summary.cc incidents/anomaly/departures.cc
          incidents/anomaly/envelopes.cc incidents/anomaly/usual_hours.cc
  PUBLIC tidemill_compute tidemill_value_kernels absl::time
  PRIVATE absl::str_format)

include(seasons/pretrained.cmake)

tidemill_library(learn
  SOURCES learner.cc options.cc ${pretrained_source}
          devices/device_clock.cc devices/device_table.cc devices/reception.cc devices/resampler.cc
          devices/sample_gate.cc
          devices/rows/row_cell.cc devices/rows/held_value.cc devices/rows/meter.cc
          features/input_encoder.cc features/scale.cc features/sequence_inputs.cc features/sequence_scale.cc
          features/input_states.cc features/sample_rules.cc features/vocabulary.cc features/words.cc
          fleet/survey.cc fleet/surveyor.cc
          keys/alert_keys.cc keys/key.cc keys/learner_keys.cc
          scoring/scoreboard.cc scoring/skill_board.cc
          seasons/cycle.cc seasons/fleet_mixer.cc seasons/known_series.cc seasons/period_search.cc
          seasons/season_watch.cc
          shards/arrivals.cc shards/batch_answerer.cc shards/batch_encoder.cc shards/shards.cc
          state/compatibility.cc state/device_mover.cc state/records.cc state/snapshot.cc state/stored_weights.cc
          state/weights_in_out.cc
          tasks/choose_task.cc
          tasks/forecast/awaited_windows.cc tasks/forecast/packed_forecast.cc
          tasks/forecast/forecast_shard.cc
          tasks/forecast/fitting/blend.cc tasks/forecast/fitting/calibration.cc tasks/forecast/fleet_forecasts.cc
          tasks/forecast/forecast_task.cc tasks/forecast/forecaster.cc tasks/forecast/fitting/intervals.cc
          tasks/forecast/parts/known_ahead.cc tasks/forecast/open_forecasts.cc tasks/forecast/settler.cc
          tasks/forecast/parts/parts.cc tasks/forecast/parts/ridge.cc tasks/forecast/parts/ridge_part.cc
          tasks/forecast/parts/season_forecaster.cc tasks/forecast/parts/season_part.cc
          tasks/label/label_head.cc tasks/label/label_task.cc tasks/label/waiting_samples.cc tasks/label/word_blend.cc
          tasks/label/waiting_room.cc
          tasks/next_token/next_token_stager.cc tasks/next_token/next_token_task.cc tasks/next_token/token_prior.cc
          training/batch_runner.cc training/history_runner.cc training/row_runner.cc
          training/rehearsal_buffer.cc training/stager.cc training/step_runner.cc
          training/table_rows.cc training/training_schedule.cc training/weight_guard.cc training/window_pool.cc
  PUBLIC tidemill_compute tidemill_incidents tidemill_log tidemill_seasonal_memory
         absl::btree absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::time
  PRIVATE absl::inlined_vector Eigen3::Eigen)
# Apart from the rest, since only a service that plans its memory uses it.
tidemill_library(footprint SOURCES memory/footprint.cc PUBLIC tidemill_learn)

# The loops over a sample's inputs are short, and -O2 would leave them scalar.
if(NOT TIDEMILL_SANITIZE AND NOT CMAKE_BUILD_TYPE STREQUAL Demo)
  foreach(library learn incidents seasonal_memory)
    target_compile_options(tidemill_${library} PRIVATE -O3 -fno-trapping-math)
  endforeach()
endif()
