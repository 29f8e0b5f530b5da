find_package(FastFloat REQUIRED)
find_package(simdjson REQUIRED)
find_package(ZLIB REQUIRED)

tidemill_library(formats
  SOURCES
    csv_layout.cc
    csv_reader.cc
    csv_rows.cc
    decimal_mark.cc
    encoding.cc
    file_reader.cc
    influx_decoder.cc
    input_file.cc
    json_reader.cc
    json_records.cc
    json_rows.cc
    json_text.cc
    message_decoder.cc
    number_list.cc
    record_mapper.cc
    repeated_hour.cc
    result_file.cc
    result_json.cc
    senml_decoder.cc
    text.cc
    text_decoder.cc
    time_text.cc
    topic.cc
  PUBLIC tidemill_base absl::time
  PRIVATE tidemill_log absl::flat_hash_map absl::flat_hash_set FastFloat::fast_float simdjson::simdjson ZLIB::ZLIB)
add_subdirectory(tensorflow)

# Apart from the rest, so that only the transports and their clients depend on protobuf.
tidemill_library(protobuf
  SOURCES protobuf.cc protobuf_decoder.cc
  PUBLIC tidemill_base tidemill_proto
  PRIVATE tidemill_formats tidemill_log absl::flat_hash_map)
