// An ordered stream of frames, whatever carries it.
#ifndef MUSTER_TRANSPORT_LINK_H_
#define MUSTER_TRANSPORT_LINK_H_

#include <atomic>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/strings/cord.h"
#include "wire/clock.h"
#include "wire/endpoint.h"

namespace muster::transport {

// Called on the carrier's thread or a Helper's, one call at a time, and never
// from inside a method of Link.
class LinkHandler {
 public:
  virtual ~LinkHandler() = default;
  // The link has opened, or has finished a Write.
  virtual void OnWritable() = 0;
  virtual void OnFrame(absl::Cord frame) = 0;
  virtual void OnTurn() {}
  // The last call. The link and its handler are destroyed when it returns.
  // Unauthenticated means that dialling again would not help, and
  // PermissionDenied that it would not if this keeps happening.
  virtual void OnClosed(const absl::Status& cause) = 0;
};

// Lets a thread that waits for an answer read it, which spares waking the
// carrier's thread. Thread-safe, and may outlive its link.
class Helper {
 public:
  virtual ~Helper() = default;
  // Blocks, and may call the link's handler, until `done` is not 0. It returns
  // sooner at the deadline, if the link ends, or if another thread is helping.
  virtual void HelpUntil(const std::atomic<int>& done, Instant deadline) = 0;
  // Makes it look at `done` again.
  virtual void Nudge() = 0;
};

// No method blocks. Any thread may call them, until OnClosed returns. Only
// Close may be called before the first OnWritable.
class Link {
 public:
  virtual ~Link() = default;
  // One of each may be outstanding. They lead to OnFrame, OnWritable and, once
  // other links have been served, OnTurn.
  virtual void Read() = 0;
  // Returns true if it has finished already, and then no OnWritable follows.
  [[nodiscard]] virtual bool Write(absl::Cord frame) = 0;
  virtual void Yield() = 0;
  // What was written is still delivered; an outstanding Write may not be.
  virtual void Close() = 0;

  // Null where the carrier takes no help.
  virtual std::shared_ptr<Helper> helper() { return nullptr; }
  // On a listener with TLS, the common name in the client's certificate.
  virtual std::string PeerName() const { return ""; }
};

// Owns a carrier thread. Close its links first: the destructor waits for them.
class Dialer {
 public:
  virtual ~Dialer() = default;
  // Does not block. A failure to connect arrives as OnClosed.
  virtual Link* Dial(const wire::Endpoint& endpoint,
                     std::unique_ptr<LinkHandler> handler) = 0;
};

// Makes the handler for a link that a client has opened.
using Acceptor = std::function<std::unique_ptr<LinkHandler>(Link*)>;

// Owns a carrier thread. The destructor closes its links, and waits for that.
class Listener {
 public:
  virtual ~Listener() = default;
  // With the port that was picked, if port 0 was asked for.
  virtual wire::Endpoint endpoint() const = 0;
};

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_LINK_H_
