#pragma once

#include <absl/status/statusor.h>
#include <libpq-fe.h>

namespace tidemill {

#define TIDEMILL_LIBPQ_FUNCTIONS(each)                                                                         \
  each(PQclear) each(PQconnectdbParams) each(PQconninfoFree) each(PQconninfoParse) each(PQconsumeInput)        \
      each(PQerrorMessage) each(PQfinish) each(PQflush) each(PQgetResult) each(PQgetvalue) each(PQisBusy)      \
          each(PQntuples) each(PQputCopyData) each(PQputCopyEnd) each(PQresultErrorField) each(PQresultStatus) \
              each(PQsendQuery) each(PQsendQueryParams) each(PQsetNoticeProcessor) each(PQsetnonblocking)      \
                  each(PQsocket) each(PQstatus)

// PostgreSQL's client library. It is loaded on first use, so that a service with no such sink does not need it.
struct Libpq {
  // InvalidArgument, naming the package, if it cannot be loaded. It is never unloaded.
  static absl::StatusOr<const Libpq*> Load();

// NOLINTNEXTLINE(bugprone-macro-parentheses): it is the name of a member.
#define TIDEMILL_DECLARE(name) decltype(&::name) name = nullptr;
  TIDEMILL_LIBPQ_FUNCTIONS(TIDEMILL_DECLARE)
#undef TIDEMILL_DECLARE
};

}  // namespace tidemill
