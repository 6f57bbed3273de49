#ifndef MUSTER_SERVER_JOURNAL_ETCD_CLIENT_H_
#define MUSTER_SERVER_JOURNAL_ETCD_CLIENT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "google/protobuf/message_lite.h"
#include "wire/endpoint.h"

namespace muster::server {

struct EtcdAccess {
  // With commas between them. Each may start with http:// or https://.
  std::string endpoints;
  // Paths of PEM files, which are read for each new connection. With no `ca`,
  // the system's roots are trusted.
  std::string ca;
  std::string certificate;
  std::string key;
};

// Calls one member of an etcd cluster, and after a failure the next. Not
// thread-safe. A copy that is made before the first call is independent.
class EtcdClient {
 public:
  // Checks the arguments, and does not connect.
  static absl::StatusOr<EtcdClient> Create(EtcdAccess access);

  // Sends one message to the method with that path, unary or not, and blocks
  // for one. Unavailable if another try may succeed, though this one may have
  // too.
  absl::Status Call(const std::string& method,
                    const google::protobuf::MessageLite& request,
                    google::protobuf::MessageLite& response,
                    absl::Duration timeout);

 private:
  struct Channel;

  absl::Status Connect();

  EtcdAccess access_;
  std::vector<wire::Endpoint> members_;
  bool tls_ = true;
  size_t member_ = 0;
  std::shared_ptr<Channel> channel_;
};

}  // namespace muster::server

#endif  // MUSTER_SERVER_JOURNAL_ETCD_CLIENT_H_
