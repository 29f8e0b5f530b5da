find_package(GTest REQUIRED)

add_custom_target(thread_tests)  # those with the label `threads`, which `./dev sanitize thread` runs

add_subdirectory(base)
add_subdirectory(bench)
add_subdirectory(compute)

if(TIDEMILL_SERVICE)
  find_package(rapidcheck REQUIRED)
  add_subdirectory(accuracy)
  add_subdirectory(app)
  add_subdirectory(cluster)
  add_subdirectory(formats)
  add_subdirectory(fuzz)
  add_subdirectory(incidents)
  add_subdirectory(learn)
  add_subdirectory(pipeline)
  add_subdirectory(store)
  add_subdirectory(transport)
endif()
