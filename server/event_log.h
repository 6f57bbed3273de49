#ifndef MUSTER_SERVER_EVENT_LOG_H_
#define MUSTER_SERVER_EVENT_LOG_H_

#include <algorithm>
#include <deque>
#include <string>
#include <utility>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "muster/v1/operator.pb.h"
#include "server/core/names.h"
#include "wire/limits.h"

namespace muster::server {

// The latest events of a coordinator. Not thread-safe.
class EventLog {
 public:
  void Add(v1::Event event) {
    constexpr size_t kMostEvents = 4096;
    last_us_ = std::max(last_us_ + 1, absl::ToUnixMicros(absl::Now()));
    event.set_unix_us(last_us_);
    events_.push_back(std::move(event));
    if (events_.size() > kMostEvents) events_.pop_front();
  }

  // Those of the caller's own jobs or, for an operator, of all.
  v1::EventsResponse List(const core::Caller& caller,
                          const v1::EventsRequest& request) const {
    const std::string name = core::FullName(caller, request.job());
    v1::EventsResponse response;
    for (const v1::Event& event : events_) {
      if (event.unix_us() > request.after_unix_us() &&
          (caller.is_operator || core::Owns(caller, event.job())) &&
          (request.job().empty() || event.job() == name ||
           absl::StripSuffix(event.job(), wire::kHostsSuffix) == name)) {
        *response.add_events() = event;
      }
    }
    return response;
  }

 private:
  std::deque<v1::Event> events_;
  int64_t last_us_ = 0;
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_EVENT_LOG_H_
