#ifndef MUSTER_TRANSPORT_UNIX_STREAM_H_
#define MUSTER_TRANSPORT_UNIX_STREAM_H_

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "wire/endpoint.h"

namespace muster::transport {

// What the two ends of a Unix socket share. Nothing blocks or is thread-safe,
// and errors are those of LinkHandler::OnClosed.

// The bytes of sockaddr_un::sun_path.
std::string SocketName(const wire::Endpoint& endpoint);

// Sets up a connected socket, and checks that its peer is the same user.
absl::Status PrepareSocket(int fd);

class FrameWriter {
 public:
  void Begin(absl::Cord frame);
  // Sends what the socket takes.
  absl::Status Send(int fd);
  bool done() const { return rest_.empty(); }

 private:
  absl::Cord rest_;
};

class FrameReader {
 public:
  // Returns the next frame, if it has come in full.
  absl::StatusOr<std::optional<absl::Cord>> Receive(int fd);
  // Whether Receive would return one without the socket.
  bool has_frame() const { return end_ - begin_ >= Needed(); }

 private:
  size_t Needed() const;

  // Bytes that have come are those from `begin_` to `end_`.
  std::unique_ptr<char[]> buffer_;
  size_t capacity_ = 0;
  size_t begin_ = 0;
  size_t end_ = 0;
};

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_UNIX_STREAM_H_
