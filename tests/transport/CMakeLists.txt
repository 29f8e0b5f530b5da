find_package(OpenSSL REQUIRED)

tidemill_test(transport
  SOURCES grpc/grpc_test.cc mqtt/mqtt_test.cc protobuf_test.cc simulator_test.cc sinks/outbox_test.cc tsan_edges.cc
  LABELS threads
  LIBRARIES tidemill_broker tidemill_client tidemill_formats tidemill_learn tidemill_pipeline tidemill_protobuf
            tidemill_remote tidemill_simulator tidemill_test_streams tidemill_transport rapidcheck)

tidemill_test(http
  SOURCES http/http_listener_test.cc
  LABELS threads
  LIBRARIES tidemill_http)

tidemill_test(client SOURCES client_test.cc LIBRARIES tidemill_client tidemill_http)

tidemill_test(broker SOURCES mqtt/connection_test.cc mqtt/wire_test.cc LABELS threads LIBRARIES tidemill_broker OpenSSL::Crypto)

tidemill_test(ingest_wire SOURCES ingest_wire_test.cc LIBRARIES tidemill_protobuf)

if(TIDEMILL_SANITIZE STREQUAL thread)
  target_sources(tidemill PRIVATE tsan_edges.cc)
endif()
