// A client's gRPC channels to coordinators, and why they fail. Nothing blocks
// on the network.
#ifndef MUSTER_TRANSPORT_GRPC_CHANNELS_H_
#define MUSTER_TRANSPORT_GRPC_CHANNELS_H_

#include <grpcpp/grpcpp.h>

#include <atomic>
#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "transport/credential.h"
#include "wire/clock.h"
#include "wire/endpoint.h"

namespace muster::transport {

struct Line {
  std::shared_ptr<grpc::Channel> channel;
  Instant expires;
  // Any thread may set these: when its call has ended, and on hanging up on a
  // peer that had been answering.
  std::atomic<bool> vacant = false;
  std::atomic<bool> fell_silent = false;
};

// Lets a handshake outlive the dial that began it. Were it begun again at each
// timeout, thousands of clients could keep a daemon from finishing any. Not
// thread-safe.
class Channels {
 public:
  explicit Channels(Security security);

  // The last line to `endpoint` if it is vacant, young and has not failed, or
  // else a new one, with the credential as its file now has it.
  std::shared_ptr<Line> To(const wire::Endpoint& endpoint);
  const Security& security() const { return security_; }

 private:
  struct Peer {
    std::shared_ptr<Line> line;
    int hasty_dials = 0;
  };

  void Refresh();

  Security security_;
  // Its TLS context, which takes milliseconds to make.
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  std::filesystem::file_time_type written_;  // The file, as last read.
  std::map<std::string, Peer> peers_;
};

// Words a call's failure as for LinkHandler::OnClosed.
absl::Status Explain(const grpc::Status& status, const wire::Endpoint& endpoint,
                     const Security& security);

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_GRPC_CHANNELS_H_
