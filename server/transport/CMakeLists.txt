find_package(CURL 7.87 REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(gnutls REQUIRED IMPORTED_TARGET gnutls)  # which libmicrohttpd is built on
pkg_check_modules(libpq REQUIRED libpq)
pkg_check_modules(microhttpd REQUIRED IMPORTED_TARGET libmicrohttpd)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)

# Apart from the rest, since the simulator uses it too.
tidemill_library(broker
  SOURCES auth/credentials.cc mqtt/broker_connection.cc mqtt/conversation.cc mqtt/handshake.cc mqtt/publisher.cc
          mqtt/subscriptions.cc
          mqtt/wire/broker_socket.cc mqtt/wire/http_layers.cc mqtt/wire/packets.cc mqtt/wire/tls_layer.cc
  PUBLIC tidemill_log
  PRIVATE OpenSSL::SSL)

# HTTP itself, which knows nothing of models.
tidemill_library(http
  SOURCES http/http_certificate.cc http/http_listener.cc http/http_router.cc http/listening_socket.cc
  PUBLIC tidemill_log
  PRIVATE PkgConfig::gnutls PkgConfig::microhttpd)

tidemill_library(receivers
  SOURCES sinks/alertmanager.cc sinks/http_poster.cc sinks/topic_receiver.cc sinks/webhook.cc
          databases/backlog_sender.cc databases/database.cc databases/database_sink.cc databases/influx.cc
          databases/libpq.cc databases/postgres.cc databases/postgres_session.cc databases/recorded.cc
          databases/result_recorder.cc
  PUBLIC tidemill_incident_desk
  PRIVATE tidemill_broker tidemill_formats tidemill_store CURL::libcurl absl::flat_hash_map absl::time ${CMAKE_DL_LIBS})
# Only its headers: the library is loaded when a sink needs it.
target_include_directories(tidemill_receivers SYSTEM PRIVATE ${libpq_INCLUDE_DIRS})

# What reads the HTTP API's requests. It is apart so that it can be fuzzed without gRPC.
tidemill_library(api_input
  SOURCES http/api/arguments.cc http/api/body_rows.cc http/api/origin.cc
  PUBLIC tidemill_formats tidemill_log
  PRIVATE absl::flat_hash_map absl::flat_hash_set)

include(http/api/openapi.cmake)
include(http/page/files.cmake)

tidemill_library(transport
  SOURCES library_logs.cc model_set.cc service_state.cc
          auth/access.cc
          grpc/configuration_service.cc mqtt/held_messages.cc
          fleet/fleet.cc grpc/fleet_service.cc
          grpc/incident_service.cc sinks/unsent_alerts.cc
          grpc/checkpoint_calls.cc grpc/grpc_server.cc grpc/ingest_calls.cc grpc/prediction.cc
          grpc/request_reader.cc grpc/status_message.cc grpc/watch_call.cc
          http/gpu_usage.cc http/http_server.cc http/live_feed.cc http/live_page.cc http/metrics.cc ${page_source}
          http/api/api.cc http/api/api_call.cc http/api/device_routes.cc http/api/incident_routes.cc
          http/api/model_routes.cc request_room.cc ${openapi_source}
          mqtt/mqtt_transport.cc routing/availability.cc routing/topics.cc sinks/outbox.cc
  PUBLIC tidemill_log
  PRIVATE tidemill_broker tidemill_formats tidemill_health_proto tidemill_pipeline tidemill_protobuf tidemill_stubs
          absl::flat_hash_map absl::flat_hash_set grpc++_reflection OpenSSL::Crypto tidemill_http
          PkgConfig::prometheus ${CMAKE_DL_LIBS})
target_link_libraries(tidemill_transport PRIVATE tidemill_api_input)
target_compile_definitions(tidemill_transport PRIVATE TIDEMILL_VERSION="${PROJECT_VERSION}")
