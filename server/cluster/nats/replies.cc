#include "cluster/nats/replies.h"

#include <simdjson.h>

namespace tidemill::cluster {
namespace {

// The number at a JSON pointer; 0 if there is none, or if the reply reports an error.
uint64_t SequenceAt(std::string_view reply, std::string_view pointer) {
  simdjson::dom::parser parser;
  simdjson::dom::object fields;
  uint64_t sequence = 0;
  const bool found = !reply.empty() && parser.parse(reply.data(), reply.size()).get(fields) == simdjson::SUCCESS &&
                     fields["error"].error() == simdjson::NO_SUCH_FIELD &&
                     fields.at_pointer(pointer).get(sequence) == simdjson::SUCCESS;
  return found ? sequence : 0;
}

}  // namespace

bool ConfirmsStored(std::string_view reply) { return SequenceAt(reply, "/seq") > 0; }

uint64_t SequenceOfMessage(std::string_view reply) { return SequenceAt(reply, "/message/seq"); }

}  // namespace tidemill::cluster
