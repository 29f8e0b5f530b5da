add_executable(torch_parity_driver torch_parity_driver.cc)
target_compile_options(torch_parity_driver PRIVATE -O0)
target_include_directories(torch_parity_driver PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(torch_parity_driver PRIVATE tidemill_compute)

add_executable(sequence_steps_driver sequence_steps_driver.cc)
target_compile_options(sequence_steps_driver PRIVATE -O0)
target_include_directories(sequence_steps_driver PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(sequence_steps_driver PRIVATE tidemill_compute)

if(TIDEMILL_SERVICE)
  find_package(benchmark REQUIRED)
  add_executable(formats_bench formats_bench.cc)
  target_link_libraries(formats_bench PRIVATE tidemill_formats benchmark::benchmark_main)

  add_executable(mqtt_echo load/echo.cc)
  target_link_libraries(mqtt_echo PRIVATE tidemill_broker)

  add_executable(forecast_driver forecast_driver.cc)
  target_link_libraries(forecast_driver PRIVATE tidemill_learn tidemill_simulator)
endif()
