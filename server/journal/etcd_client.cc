#include "server/journal/etcd_client.h"

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <sstream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::server {
namespace {

using absl::StrCat;

absl::StatusOr<std::string> ReadFile(const std::string& path) {
  if (path.empty()) return "";
  const std::ifstream file(path);
  if (!file) {
    return absl::ErrnoToStatus(errno, "cannot read " + wire::Quote(path));
  }
  return (std::stringstream() << file.rdbuf()).str();
}

grpc::Status Exchange(grpc::GenericStub& stub, grpc::ClientContext& context,
                      const std::string& method, const std::string& request,
                      std::string& response) {
  grpc::CompletionQueue queue;
  const auto await = [&] {
    void* tag = nullptr;
    bool ok = false;
    return queue.Next(&tag, &ok) && ok;
  };
  context.set_initial_metadata_corked(true);
  const auto call = stub.PrepareCall(&context, method, &queue);
  call->StartCall(nullptr);
  const grpc::Slice slice(request);
  grpc::ByteBuffer answer;
  // A stream's answer may be dropped if the client's side has ended by then.
  if (method.ends_with("KeepAlive")) {
    call->Write({&slice, 1}, &queue);
  } else {
    call->WriteLast({&slice, 1}, {}, &queue);
  }
  await();
  call->Read(&answer, &queue);
  const bool answered = await();
  if (answered && method.ends_with("KeepAlive")) context.TryCancel();
  grpc::Status status;
  call->Finish(&status, &queue);
  await();
  if (!answered) {
    return status.ok()
               ? grpc::Status(grpc::StatusCode::UNAVAILABLE, "no answer")
               : status;
  }
  grpc::Slice whole;
  (void)answer.DumpToSingleSlice(&whole);  // An empty message has no slices.
  response.assign(whole.begin(), whole.end());
  return grpc::Status::OK;
}

}  // namespace

struct EtcdClient::Channel {
  grpc::GenericStub stub;
};

absl::StatusOr<EtcdClient> EtcdClient::Create(EtcdAccess access) {
  constexpr int kEtcdPort = 2379;
  EtcdClient client;
  MUSTER_ASSIGN_OR_RETURN(client.members_,
                          wire::ParseEndpoints(access.endpoints, kEtcdPort));
  if (std::ranges::any_of(client.members_, &wire::Endpoint::is_unix)) {
    return wire::Invalid("--etcd takes hosts and ports");
  }
  if (access.certificate.empty() != access.key.empty()) {
    return wire::Invalid("--etcd-cert and --etcd-key go together");
  }
  const bool secure = access.endpoints.contains("https://") ||
                      !access.ca.empty() || !access.key.empty();
  const bool plain = access.endpoints.contains("http://");
  if (secure && plain) return wire::Invalid("--etcd mixes http:// with TLS");
  // The journal holds the jobs' values, so it leaves the host bare only on
  // request.
  const bool local = std::ranges::all_of(client.members_, wire::IsLoopback,
                                         &wire::Endpoint::host);
  client.tls_ = secure || !(plain || local);
  for (const std::string& path : {access.ca, access.certificate, access.key}) {
    MUSTER_RETURN_IF_ERROR(ReadFile(path).status());
  }
  client.access_ = std::move(access);
  return client;
}

// A new channel inherits no backoff, and takes up renewed certificates.
absl::Status EtcdClient::Connect() {
  auto credentials = grpc::InsecureChannelCredentials();
  if (tls_) {
    grpc::SslCredentialsOptions options;
    MUSTER_ASSIGN_OR_RETURN(options.pem_root_certs, ReadFile(access_.ca));
    MUSTER_ASSIGN_OR_RETURN(options.pem_cert_chain,
                            ReadFile(access_.certificate));
    MUSTER_ASSIGN_OR_RETURN(options.pem_private_key, ReadFile(access_.key));
    credentials = grpc::SslCredentials(options);
  }
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  arguments.SetMaxReceiveMessageSize(-1);
  channel_ = std::make_shared<Channel>(grpc::GenericStub(
      grpc::CreateCustomChannel(StrCat("dns:///", members_[member_].ToString()),
                                credentials, arguments)));
  return absl::OkStatus();
}

absl::Status EtcdClient::Call(const std::string& method,
                              const google::protobuf::MessageLite& request,
                              google::protobuf::MessageLite& response,
                              absl::Duration timeout) {
  using grpc::StatusCode;
  if (channel_ == nullptr) {
    if (const absl::Status error = Connect(); !error.ok()) {
      return absl::UnavailableError(error.message());
    }
  }
  grpc::ClientContext context;
  context.set_deadline(gpr_time_add(
      gpr_now(GPR_CLOCK_MONOTONIC),
      gpr_time_from_millis(absl::ToInt64Milliseconds(timeout), GPR_TIMESPAN)));
  // Makes a member that is cut off from the others say so.
  context.AddMetadata("hasleader", "true");
  std::string answer;
  const grpc::Status status = Exchange(channel_->stub, context, method,
                                       request.SerializeAsString(), answer);
  if (status.ok() && response.ParseFromString(answer)) return absl::OkStatus();

  const std::string& text = status.error_message();
  std::string message = StrCat("etcd at ", members_[member_].ToString(), ": ",
                               wire::Printable(text, 300));
  const StatusCode code = status.error_code();
  if (code == StatusCode::INVALID_ARGUMENT || code == StatusCode::NOT_FOUND ||
      code == StatusCode::OUT_OF_RANGE ||
      code == StatusCode::PERMISSION_DENIED ||
      code == StatusCode::UNIMPLEMENTED || text.contains("space exceeded")) {
    return {static_cast<absl::StatusCode>(code), message};
  }
  if (text.contains("failed to connect") && !text.contains("refused")) {
    message += tls_ ? "; for TLS see --etcd-ca and --etcd-cert, and for none "
                      "write http://"
                    : "; if it expects TLS, write https://";
  }
  channel_.reset();
  member_ = (member_ + 1) % members_.size();
  return absl::UnavailableError(message);
}

}  // namespace muster::server
