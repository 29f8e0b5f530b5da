#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tidemill {

struct Subscription {
  std::string filter;
  int qos = 0;
  // Stands for those who want its retained messages. When it changes, a connection subscribes again to have them sent.
  uint64_t audience = 0;

  bool operator==(const Subscription&) const = default;
};

// `filter` without the "$share/GROUP/" of a shared subscription.
std::string WithoutShare(const std::string& filter);

// Whether a subscription to `filter` gets the messages of `topic`.
bool FilterCovers(const std::string& filter, const std::string& topic);

// A broker may send a message once for each filter that it matches, and a receiver cannot tell such copies from equal
// readings. This gives filters of which no topic matches two, by replacing those that overlap with one that covers
// both, at the higher QoS.
std::vector<Subscription> WithoutOverlap(const std::vector<Subscription>& wanted);

}  // namespace tidemill
