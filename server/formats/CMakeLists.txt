find_package(FastFloat REQUIRED)
find_package(simdjson REQUIRED)
find_package(ZLIB REQUIRED)

tidemill_library(formats
  SOURCES files/file_reader.cc files/input_file.cc
          files/csv/csv_layout.cc files/csv/csv_reader.cc files/csv/csv_rows.cc
          files/json/json_reader.cc files/json/json_rows.cc
          mapping/json_records.cc mapping/record_mapper.cc mapping/topic.cc
          messages/influx_decoder.cc messages/message_decoder.cc messages/senml_decoder.cc messages/text_decoder.cc
          results/result_file.cc results/result_json.cc
          text/decimal_mark.cc text/encoding.cc text/json_text.cc text/number_list.cc text/repeated_hour.cc text/text.cc
          text/time_text.cc
  PUBLIC tidemill_base absl::time
  PRIVATE tidemill_log absl::flat_hash_map absl::flat_hash_set FastFloat::fast_float simdjson::simdjson ZLIB::ZLIB)
add_subdirectory(files/tfrecord)

# Apart from the rest, so that only the transports and their clients depend on protobuf.
tidemill_library(protobuf
  SOURCES proto/protobuf.cc proto/protobuf_decoder.cc
  PUBLIC tidemill_base tidemill_proto
  PRIVATE tidemill_formats tidemill_log absl::flat_hash_map)
