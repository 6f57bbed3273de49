#ifndef MUSTER_TESTS_FAKE_GPU_MESH_H_
#define MUSTER_TESTS_FAKE_GPU_MESH_H_
#ifdef USE_NCCL

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <atomic>
#include <set>
#include <string>
#include <vector>

#include "tests/fake_gpu/stream.h"

namespace muster::fake {

inline std::atomic<bool> a_send_blocked = false;

struct Piece {
  int peer;
  bool is_send;
  char* data;
  size_t bytes;
};

// A socket to each other rank. The sockets are files in `folder`, so they cross
// network namespaces. Its methods block until they are done or aborted.
class Mesh {
 public:
  Mesh(int rank, int size) : rank_(rank), sockets_(size, -1) {}
  ~Mesh() {
    for (const int fd : sockets_) close(fd);
  }

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(sockets_.size()); }
  void Abort() { aborted_ = true; }
  bool aborted() const { return aborted_; }

  void Connect(const std::string& folder) {
    const auto at = [&](int rank, auto call, int fd) {
      sockaddr_un address{AF_UNIX, {}};
      (folder + "/" + std::to_string(rank))
          .copy(address.sun_path, sizeof(address.sun_path) - 1);
      return call(fd, reinterpret_cast<sockaddr*>(&address), sizeof(address)) ==
             0;
    };
    const int listener = sockets_[rank_] =
        socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    Require(at(rank_, bind, listener), "an id is good for one init");
    listen(listener, size());
    for (int peer = 0; peer < rank_; ++peer) {
      sockets_[peer] = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
      while (!aborted_ && !at(peer, connect, sockets_[peer])) {
        poll(nullptr, 0, 1);
      }
      send(sockets_[peer], &rank_, sizeof(rank_), MSG_NOSIGNAL);
    }
    for (int missing = size() - rank_ - 1; missing > 0 && !aborted_;) {
      pollfd wanted{listener, POLLIN, 0};
      if (poll(&wanted, 1, kPollMs) <= 0) continue;
      const int fd = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
      int peer = 0;
      if (recv(fd, &peer, sizeof(peer), MSG_WAITALL) != sizeof(peer)) {
        close(fd);
        continue;
      }
      sockets_.at(peer) = fd;
      --missing;
    }
  }

  // Moves all pieces at once, as a stream of bytes with no framing.
  void Move(std::vector<Piece> pieces) {
    while (!aborted_) {
      std::erase_if(pieces,
                    [](const Piece& piece) { return piece.bytes == 0; });
      if (pieces.empty()) return;
      std::set<std::pair<int, bool>> busy;
      std::vector<pollfd> blocked;
      bool moved = false;
      for (Piece& piece : pieces) {
        if (!busy.emplace(piece.peer, piece.is_send).second) continue;
        const int fd = sockets_.at(piece.peer);
        const ssize_t done =
            piece.is_send
                ? send(fd, piece.data, piece.bytes, MSG_DONTWAIT | MSG_NOSIGNAL)
                : recv(fd, piece.data, piece.bytes, MSG_DONTWAIT);
        if (done > 0) {
          piece.data += done;
          piece.bytes -= done;
          moved = true;
        } else if (done < 0 && errno == EAGAIN) {
          if (piece.is_send && !a_send_blocked.exchange(true)) {
            a_send_blocked.notify_all();
          }
          blocked.push_back(
              {fd, static_cast<int16_t>(piece.is_send ? POLLOUT : POLLIN), 0});
        }
      }
      if (!moved) poll(blocked.data(), blocked.size(), kPollMs);
    }
  }

 private:
  static constexpr int kPollMs = 5;

  const int rank_;
  std::vector<int> sockets_;
  std::atomic<bool> aborted_ = false;
};

}  // namespace muster::fake

#endif  // USE_NCCL
#endif  // MUSTER_TESTS_FAKE_GPU_MESH_H_
