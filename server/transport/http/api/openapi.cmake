# Writes the source of OpenApiDocument(), at the path in `openapi_source`, so that the executable needs no file for it.

file(READ ${CMAKE_CURRENT_LIST_DIR}/openapi.json openapi_text)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/openapi.json)

set(openapi_source ${CMAKE_CURRENT_BINARY_DIR}/openapi_document.cc)
file(CONFIGURE OUTPUT ${openapi_source} @ONLY CONTENT [[
#include "transport/http/api/api.h"

std::string_view tidemill::OpenApiDocument() { return R"OPENAPI(@openapi_text@)OPENAPI"; }
]])
