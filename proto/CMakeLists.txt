find_package(Protobuf REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(grpcpp REQUIRED IMPORTED_TARGET GLOBAL grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
find_path(GRPC_PROTO_DIR grpc/health/v1/health.proto PATHS /usr/share/grpc-proto REQUIRED)

# proto_library(NAME ROOT folder FILES ... [GRPC]): tidemill_NAME holds the files' messages, or with GRPC their stubs.
function(proto_library name)
  cmake_parse_arguments(ARG "GRPC" "ROOT" "FILES" ${ARGN})
  set(generated ${CMAKE_CURRENT_BINARY_DIR})
  if(ARG_GRPC)
    set(kind grpc.pb)
    set(flags --grpc_out=${generated} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  else()
    set(kind pb)
    set(flags --cpp_out=${generated})
  endif()
  list(TRANSFORM ARG_FILES REPLACE "(.+)\\.proto$" "${generated}/\\1.${kind}.cc" OUTPUT_VARIABLE sources)
  list(TRANSFORM ARG_FILES REPLACE "(.+)\\.proto$" "${generated}/\\1.${kind}.h" OUTPUT_VARIABLE headers)
  list(TRANSFORM ARG_FILES PREPEND ${ARG_ROOT}/ OUTPUT_VARIABLE inputs)
  add_custom_command(OUTPUT ${sources} ${headers} DEPENDS ${inputs}
                     COMMAND protobuf::protoc -I${ARG_ROOT} ${flags} ${inputs} VERBATIM)
  add_library(tidemill_${name} STATIC ${sources})
  set_target_properties(tidemill_${name} PROPERTIES UNITY_BUILD OFF)  # protoc gives each file the same private names
  target_include_directories(tidemill_${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${generated}>)
  target_link_libraries(tidemill_${name} PUBLIC protobuf::libprotobuf)
endfunction()

proto_library(proto ROOT ${CMAKE_CURRENT_SOURCE_DIR}
              FILES tidemill/v1/sample.proto tidemill/v1/status.proto tidemill/v1/service.proto
                    tidemill/v1/fleet.proto tidemill/v1/incident.proto tidemill/v1/configuration.proto)
proto_library(stubs GRPC ROOT ${CMAKE_CURRENT_SOURCE_DIR} FILES tidemill/v1/service.proto tidemill/v1/incident.proto
              tidemill/v1/configuration.proto tidemill/v1/fleet.proto)
target_link_libraries(tidemill_stubs PUBLIC tidemill_proto PkgConfig::grpcpp)
proto_library(health_proto ROOT ${GRPC_PROTO_DIR} FILES grpc/health/v1/health.proto)
