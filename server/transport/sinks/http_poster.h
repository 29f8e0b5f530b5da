#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "incidents/receiver.h"
#include "transport/sinks/options.h"

namespace tidemill {

// Posts to a sink's URL with its credentials, over a connection that it keeps. It follows no redirect, and takes no
// proxy from the environment. Secrets are read for each request, so their files can be replaced. For one thread.
class HttpPoster {
 public:
  struct Answer {
    int status = 0;    // 0 if there was none
    std::string body;  // its beginning, which may echo a secret
  };

  // `path` is added to the URL's, unless that ends with it, and each KEY=VALUE of `query` is encoded and added to its
  // query. InvalidArgument if a file or the URL is of no use.
  static absl::StatusOr<std::unique_ptr<HttpPoster>> Create(const SinkOptions& options, std::string path = "",
                                                            std::vector<std::string> query = {});
  virtual ~HttpPoster() = default;

  // The receipt has 1 taken, or a failure.
  virtual Receipt Post(std::string_view content_type, std::string_view body,
                       const std::function<bool()>& cancelled) = 0;
  virtual const Answer& last_answer() const = 0;
};

}  // namespace tidemill
