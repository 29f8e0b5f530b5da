find_package(FastFloat REQUIRED)
find_package(Protobuf REQUIRED)
find_package(simdjson REQUIRED)
find_package(ZLIB REQUIRED)

proto_library(event_proto ROOT ${PROJECT_SOURCE_DIR}/server FILES formats/results/event.proto)

tidemill_library(formats
  SOURCES files/file_reader.cc files/input_file.cc
          files/file_kinds.cc files/joined_rows.cc files/row_audit.cc files/sorted_rows.cc
          mapping/long_form.cc mapping/quality.cc mapping/record_series.cc text/compact_date.cc
          files/csv/csv_layout.cc files/csv/csv_reader.cc files/csv/csv_rows.cc
          files/json/json_reader.cc files/json/json_rows.cc
          mapping/json_records.cc mapping/record_mapper.cc mapping/topic.cc
          messages/influx_decoder.cc messages/json_decoder.cc messages/message_decoder.cc messages/scalar_decoder.cc
          messages/known_decoder.cc messages/senml_decoder.cc messages/text_decoder.cc
          proto/known_ahead.cc proto/protobuf.cc proto/protobuf_decoder.cc proto/skill_message.cc
          proto/fleet_messages.cc proto/ingest_wire.cc results/fleet_json.cc
          results/event_file.cc results/result_fields.cc results/result_file.cc results/result_json.cc results/incident_json.cc results/skill_text.cc
          sparkplug/address.cc sparkplug/node_table.cc sparkplug/payload.cc sparkplug/sample_maker.cc
          sparkplug/sparkplug_decoder.cc
          text/decimal_mark.cc text/encoding.cc text/json_text.cc text/number_list.cc text/repeated_hour.cc text/text.cc
          text/time_text.cc
          proto/message_json.cc
  PUBLIC tidemill_base absl::time
  PRIVATE tidemill_event_proto tidemill_log tidemill_proto absl::flat_hash_map absl::flat_hash_set absl::str_format
          FastFloat::fast_float simdjson::simdjson ZLIB::ZLIB)
add_subdirectory(files/tfrecord)

# For those who include proto/protobuf.h, which needs the API's generated headers.
add_library(tidemill_protobuf INTERFACE)
target_link_libraries(tidemill_protobuf INTERFACE tidemill_formats tidemill_proto)
