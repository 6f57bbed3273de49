// Networks that a test can break. All of them stay on this machine.
#ifndef MUSTER_TESTS_SUPPORT_NETWORK_H_
#define MUSTER_TESTS_SUPPORT_NETWORK_H_

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/process.h"

namespace muster::testing {

// Forwards TCP connections to a port on loopback. Thread-safe.
class Proxy {
 public:
  explicit Proxy(int target_port, const std::string& target_host = "127.0.0.1");
  ~Proxy();

  std::string address() const;
  int connections() const { return connections_; }
  // Closes every connection. New ones are accepted as before.
  void Cut();
  // While true, new connections are closed at once.
  void Refuse(bool refuse) { refuse_ = refuse; }

  // While true, all that is sent is lost. Ending that closes every connection.
  void Drop(bool drop);
  // Limits each direction of each connection. 0 lifts the limit.
  void Throttle(int bytes_a_second) { rate_ = bytes_a_second; }

 private:
  void Accept(int target_port, const std::string& target_host);

  int listener_;
  int port_ = 0;
  std::atomic<int> connections_ = 0;
  std::atomic<bool> refuse_ = false;
  std::atomic<bool> drop_ = false;
  std::atomic<int> rate_ = 0;
  std::mutex mutex_;
  std::vector<int> sockets_;
  std::vector<std::jthread> pumps_;
  std::thread acceptor_;
};

// Network namespaces on one subnet, with the addresses 10.77.0.1 and up on the
// interface "cable". They vanish with the object.
class Hosts {
 public:
  // Null where namespaces may not be created.
  static std::unique_ptr<Hosts> Create(int count);

  // What to put in front of a command to run it on a host.
  Command On(int host) const;
  // Drops every packet between hosts 0 and 1, or stops doing so.
  void Partition(bool broken) const;

 private:
  std::vector<std::unique_ptr<Process>> holders_;
};

}  // namespace muster::testing

#endif  // MUSTER_TESTS_SUPPORT_NETWORK_H_
