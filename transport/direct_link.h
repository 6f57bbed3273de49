// Links within one process, which hand frames over in memory on Loop::Shared().
// Only the Unix carrier uses them. Thread-safe.
#ifndef MUSTER_TRANSPORT_DIRECT_LINK_H_
#define MUSTER_TRANSPORT_DIRECT_LINK_H_

#include <memory>

#include "transport/link.h"

namespace muster::transport {

// Takes this process's dials of `endpoint` for as long as the result lives,
// whose destructor closes their links and blocks until that is done.
std::shared_ptr<void> AcceptDirectly(const wire::Endpoint& endpoint,
                                     Acceptor acceptor);

class DirectDialer {
 public:
  DirectDialer() = default;
  DirectDialer(const DirectDialer&) = delete;
  DirectDialer& operator=(const DirectDialer&) = delete;
  // Blocks until its links have closed.
  ~DirectDialer();

  // Returns null, and leaves `handler`, unless the listener is in this process.
  Link* Dial(const wire::Endpoint& endpoint,
             std::unique_ptr<LinkHandler>& handler);

 private:
  bool used_ = false;
};

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_DIRECT_LINK_H_
