find_package(Protobuf REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(isal REQUIRED IMPORTED_TARGET GLOBAL libisal)

# TensorFlow's file format. It is part of `formats`, which opens any kind of file by one call.
target_sources(tidemill_formats PRIVATE example.cc example_file.cc tfrecord.cc)
target_link_libraries(tidemill_formats PRIVATE PkgConfig::isal protobuf::libprotobuf)
