# Writes the source of PageFiles(), at the path in `page_source`, so that the executable needs no file to serve the page.

find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js REQUIRED NO_CMAKE_FIND_ROOT_PATH
          DOC "Chart.js 3, from the package libjs-chart.js")

set(page_files "")
function(add_page_file url type path)
  file(READ ${path} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  set(page_files "${page_files}{\"${url}\", \"${type}; charset=utf-8\", R\"PAGE_FILE(${text})PAGE_FILE\"sv},\n" PARENT_SCOPE)
endfunction()

add_page_file(/ text/html ${CMAKE_CURRENT_LIST_DIR}/index.html)
add_page_file(/static/live.css text/css ${CMAKE_CURRENT_LIST_DIR}/live.css)
foreach(script charts device figures fleet incidents live page service)
  add_page_file(/static/${script}.js text/javascript ${CMAKE_CURRENT_LIST_DIR}/${script}.js)
endforeach()
add_page_file(/static/chart.min.js text/javascript ${CHART_JS})

set(page_source ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc)
file(CONFIGURE OUTPUT ${page_source} @ONLY CONTENT [[
#include "transport/http/live_page.h"

std::span<const tidemill::PageFile> tidemill::PageFiles() {
  using namespace std::string_view_literals;
  static constexpr PageFile kFiles[] = {@page_files@};
  return kFiles;
}
]])
