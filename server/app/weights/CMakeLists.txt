tidemill_library(weights
  SOURCES commands.cc
  PUBLIC tidemill_config)
