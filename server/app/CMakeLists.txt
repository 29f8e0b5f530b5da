find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(tomlplusplus REQUIRED)

add_subdirectory(version)
add_subdirectory(weights)

tidemill_library(config
  SOURCES config/config.cc config/config_file.cc config/config_model.cc config/config_service.cc config/config_source.cc config/config_sparkplug.cc
          config/key_reader.cc config/config_sinks.cc
          config/config_changes.cc
  PUBLIC tidemill_formats
  PRIVATE tidemill_learn tidemill_log tidemill_pipeline tomlplusplus::tomlplusplus)

tidemill_library(tensorboard
  SOURCES tensorboard.cc
  PUBLIC tidemill_formats tidemill_log
  PRIVATE tidemill_pipeline)

tidemill_library(report
  SOURCES replay/report/chart.cc replay/report/forecast_figure.cc replay/report/forecast_recorder.cc
          replay/report/learning_curve.cc replay/report/replay_report.cc replay/report/report_plan.cc
          replay/report/skill_tables.cc replay/report/step_trace.cc replay/report/worst_devices.cc
  PUBLIC tidemill_config absl::flat_hash_map absl::time
  PRIVATE tidemill_formats tidemill_log fmt::fmt)

tidemill_library(replay
  SOURCES replay/replay_ahead.cc replay/replay_checks.cc replay/replay_command.cc
          replay/replay_output.cc replay/replay_reader.cc replay/replay_store.cc replay/replay_summary.cc
          replay/replay_incidents.cc replay/labels/backtest_labels.cc replay/labels/failure_scores.cc
          replay/labels/failure_text.cc replay/labels/label_schedule.cc replay/labels/label_truth.cc
          replay/labels/stopped_devices.cc
  PUBLIC tidemill_config absl::flat_hash_map
  PRIVATE tidemill_learn tidemill_log tidemill_pipeline tidemill_report tidemill_tensorboard fmt::fmt)

tidemill_library(start
  SOURCES init/decode_command.cc init/find_keys.cc init/find_quality.cc init/find_time.cc init/init_command.cc
          init/judge.cc init/names.cc init/series_signs.cc init/survey_file.cc init/survey_json.cc
          init/survey_messages.cc init/survey_table.cc init/topic_levels.cc init/trial.cc
  PUBLIC tidemill_config
  PRIVATE tidemill_broker tidemill_log tidemill_protobuf absl::cleanup absl::flat_hash_map absl::flat_hash_set)

tidemill_library(bench
  SOURCES bench/bench_command.cc
  PUBLIC tidemill_config
  PRIVATE tidemill_compute tidemill_learn fmt::fmt)

tidemill_library(memory_plan
  SOURCES serve/memory_plan.cc
  PUBLIC tidemill_config
  PRIVATE tidemill_footprint tidemill_log tidemill_pipeline)

tidemill_library(serve
  SOURCES serve/database_sinks.cc
          serve/incident_desks.cc serve/serve_command.cc
          serve/check_command.cc serve/hosted_model.cc serve/preflight.cc serve/reload_plan.cc serve/reload_steps.cc
          serve/reloader.cc serve/running_service.cc
  PRIVATE tidemill_broker tidemill_config tidemill_pipeline tidemill_tensorboard tidemill_transport absl::cleanup
          tidemill_memory_plan tidemill_receivers tidemill_client tidemill_http tidemill_remote)

tidemill_library(remote
  SOURCES remote/ahead_command.cc remote/incident_commands.cc
          remote/fleet/fleet_commands.cc remote/fleet/fleet_tables.cc
          remote/bottleneck.cc remote/checkpoint_commands.cc remote/control_commands.cc remote/profile_command.cc
          remote/remote.cc remote/result_commands.cc remote/send_command.cc remote/simulate_command.cc
          remote/status_command.cc
          remote/reload_command.cc
          remote/sink_pace.cc
  PUBLIC tidemill_base
  PRIVATE tidemill_broker tidemill_client tidemill_config tidemill_log tidemill_protobuf tidemill_simulator fmt::fmt
          absl::flat_hash_map absl::flat_hash_set)

add_executable(tidemill main.cc flags/local_flags.cc flags/remote_flags.cc)
set_target_properties(tidemill PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tidemill PRIVATE
  absl::synchronization
  CLI11::CLI11
  tidemill_bench
  tidemill_log
  tidemill_remote
  tidemill_replay
  tidemill_serve
  tidemill_start
  tidemill_version
  tidemill_weights
)
