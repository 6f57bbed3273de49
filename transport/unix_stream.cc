#include "transport/unix_stream.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <utility>

#include "wire/limits.h"

namespace muster::transport {
namespace {

using Length = uint32_t;

constexpr size_t kSmallBuffer = 4096;

absl::Status Broken(int error) {
  return absl::UnavailableError(std::strerror(error));
}

}  // namespace

std::string SocketName(const wire::Endpoint& endpoint) {
  std::string name = endpoint.path;
  if (name[0] == '@') name[0] = '\0';
  return name;
}

absl::Status PrepareSocket(int fd) {
  fcntl(fd, F_SETFD, FD_CLOEXEC);
  const int room = wire::kMaxFrame;
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
      peer.uid != geteuid()) {
    return absl::UnauthenticatedError(
        "the coordinator's socket belongs to another user");
  }
  return absl::OkStatus();
}

void FrameWriter::Begin(absl::Cord frame) {
  const auto size = static_cast<Length>(frame.size());
  rest_ = std::string_view(reinterpret_cast<const char*>(&size), sizeof(size));
  rest_.Append(std::move(frame));
}

absl::Status FrameWriter::Send(int fd) {
  while (!rest_.empty()) {
    std::array<iovec, 128> pieces;
    msghdr message{.msg_iov = pieces.data()};
    for (const std::string_view piece : rest_.Chunks()) {
      pieces[message.msg_iovlen] = {const_cast<char*>(piece.data()),
                                    piece.size()};
      if (++message.msg_iovlen == pieces.size()) break;
    }
    const ssize_t sent = sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN ? absl::OkStatus() : Broken(errno);
    rest_.RemovePrefix(sent);
  }
  return absl::OkStatus();
}

size_t FrameReader::Needed() const {
  Length size = 0;
  if (end_ - begin_ >= sizeof(size)) {
    std::memcpy(&size, &buffer_[begin_], sizeof(size));
  }
  return sizeof(size) + size;
}

absl::StatusOr<std::optional<absl::Cord>> FrameReader::Receive(int fd) {
  while (!has_frame()) {
    if (Needed() > 2 * wire::kMaxFrame) {
      return absl::InvalidArgumentError(
          "the peer sent a frame that is too large");
    }
    // A large frame gets a buffer of its own size, which it then keeps.
    if (const size_t wanted = std::max(Needed(), kSmallBuffer);
        capacity_ < wanted) {
      auto larger = std::make_unique_for_overwrite<char[]>(wanted);
      std::copy(buffer_.get() + begin_, buffer_.get() + end_, larger.get());
      buffer_ = std::move(larger);
      capacity_ = wanted;
    } else if (begin_ > 0) {
      std::memmove(buffer_.get(), &buffer_[begin_], end_ - begin_);
    }
    end_ -= std::exchange(begin_, 0);
    const ssize_t size =
        recv(fd, &buffer_[end_], capacity_ - end_, MSG_DONTWAIT);
    if (size == 0) return absl::UnavailableError("it closed the link");
    if (size < 0 && errno == EAGAIN) return std::nullopt;
    if (size < 0) return Broken(errno);
    end_ += size;
  }
  const std::string_view frame(&buffer_[begin_] + sizeof(Length),
                               Needed() - sizeof(Length));
  begin_ += Needed();
  if (capacity_ == kSmallBuffer) return absl::Cord(frame);
  capacity_ = begin_ = end_ = 0;
  return absl::MakeCordFromExternal(frame, [owned = std::move(buffer_)] {});
}

}  // namespace muster::transport
