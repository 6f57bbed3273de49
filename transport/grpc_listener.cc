// The server's side of grpc_carrier.h.
#include <grpc/event_engine/event_engine.h>
#include <grpc/support/log.h>
#include <grpcpp/security/tls_credentials_options.h>
#include <netdb.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "muster/v1/service.grpc.pb.h"
#include "transport/grpc_carrier.h"
#include "transport/grpc_health.h"
#include "transport/grpc_link.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"

namespace muster::transport {
namespace {

namespace tls = grpc::experimental;

using Generated = v1::CoordinatorService;
using ServerStream =
    grpc::ServerAsyncReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

std::string PeerNameOf(const grpc::ServerContext& context) {
  const auto proof = context.auth_context();
  if (proof == nullptr) return "";
  const auto names = proof->FindPropertyValues(GRPC_X509_CN_PROPERTY_NAME);
  return names.empty() ? "" : std::string(names[0].data(), names[0].size());
}

// Link carries raw bytes, as frames are put together from encoded pieces.
class Service final : public Generated::WithRawMethod_Link<Generated::Service> {
 public:
  explicit Service(OperateAs operate) : operate_(std::move(operate)) {}

#define MUSTER_METHOD(Name, field)                                             \
  grpc::Status Name(grpc::ServerContext* context, const v1::Name##Request* in, \
                    v1::Name##Response* out) override {                        \
    v1::OperatorRequest request;                                               \
    *request.mutable_##field() = *in;                                          \
    auto response = operate_(PeerNameOf(*context), request);                   \
    if (response.ok()) out->Swap(response->mutable_##field());                 \
    return ToGrpc(response.status());                                          \
  }
  MUSTER_METHOD(Status, status)
  MUSTER_METHOD(Drain, drain)
  MUSTER_METHOD(Evict, evict)
  MUSTER_METHOD(Cancel, cancel)
  MUSTER_METHOD(Events, events)
#undef MUSTER_METHOD

 private:
  static grpc::Status ToGrpc(const absl::Status& status) {
    // The details tell the caller that these are the coordinator's own words.
    return {static_cast<grpc::StatusCode>(status.code()),
            std::string(status.message()), status.ok() ? "" : kServerName};
  }

  OperateAs operate_;
};

// What the links of one listener share. The last to let go ends the queue.
struct Door {
  Service& service;
  grpc::ServerCompletionQueue& queue;
  Acceptor acceptor;
  ~Door() { queue.Shutdown(); }
};

class ServerLink final : public GrpcLink<ServerStream> {
 public:
  // Waits for a client, and then for the next one in a new link.
  static void Await(std::shared_ptr<Door> door) {
    auto* link = new ServerLink(std::move(door));
    grpc::ServerCompletionQueue* queue = &link->door_->queue;
    link->door_->service.RequestLink(&link->context_, &link->call_, queue,
                                     queue, &link->on_client_);
  }

  std::string PeerName() const override { return PeerNameOf(context_); }

 private:
  explicit ServerLink(std::shared_ptr<Door> door)
      : GrpcLink(door->queue), door_(std::move(door)) {}

  void Cancel() override { context_.TryCancel(); }
  bool CanFinishWhileReading() const override { return true; }
  void StartFinish(Completion* done) override {
    call_.Finish(grpc::Status::OK, done);
  }
  absl::Status Conclude() override { return absl::OkStatus(); }

  std::shared_ptr<Door> door_;
  grpc::ServerContext context_;
  ServerStream call_{&context_};
  Completion on_client_ = [this](bool ok) {
    if (!ok) {
      delete this;
      return;
    }
    Await(door_);
    Adopt(&call_, door_->acceptor(this));
    const Completion open = on_open();
    open(true);
  };
};

// gRPC is content with any one of a name's addresses, and does not say why it
// has none. Two daemons could then share "localhost".
absl::Status CheckFree(const wire::Endpoint& endpoint) {
  const std::string what = "cannot listen on " + endpoint.ToString();
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error =
          getaddrinfo(endpoint.host.c_str(),
                      absl::StrCat(endpoint.port).c_str(), &hints, &found)) {
    return wire::Invalid(what, ": ", gai_strerror(error));
  }
  int error = 0;
  bool any = false;
  for (const addrinfo* a = found; a != nullptr && error != EADDRINUSE;
       a = a->ai_next) {
    const int fd = socket(a->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    const int on = 1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    error = bind(fd, a->ai_addr, a->ai_addrlen) == 0 ? 0 : errno;
    any = any || error == 0;
    close(fd);
  }
  freeaddrinfo(found);
  return absl::ErrnoToStatus(any && error != EADDRINUSE ? 0 : error, what);
}

class Port final : public GrpcListener {
 public:
  Port(wire::Endpoint endpoint, OperateAs operate)
      : endpoint_(std::move(endpoint)), service_(std::move(operate)) {}

  ~Port() override {
    if (server_ == nullptr) return;
    // Calls that are still open after this moment are cancelled.
    server_->Shutdown(std::chrono::system_clock::now() +
                      std::chrono::milliseconds(200));
    door_.reset();
    thread_.join();
  }

  absl::Status Start(const Security& security, Acceptor acceptor) {
    constexpr int kIdleMs = 30'000;
    constexpr int kAwaitedClients = 32;

    grpc::ServerBuilder builder;
    const std::string address = endpoint_.ToString();
    MUSTER_ASSIGN_OR_RETURN(const auto credentials, Secure(security));
    builder.AddListeningPort(address, credentials, &endpoint_.port);
    builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMs);

    builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
    builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES,
                               kWindowBytes);
    builder.SetMaxReceiveMessageSize(2 * wire::kMaxFrame);
    builder.RegisterService(&service_);
    builder.RegisterService(&health_);
    queue_ = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (server_ == nullptr) {
      return absl::UnavailableError("cannot listen on " + address);
    }

    door_ = std::make_shared<Door>(service_, *queue_, std::move(acceptor));
    for (int i = 0; i < kAwaitedClients; ++i) ServerLink::Await(door_);
    thread_ = std::thread([this] { RunCompletions(*queue_); });
    return absl::OkStatus();
  }

  wire::Endpoint endpoint() const override { return endpoint_; }

  absl::Status Renew(const Credential& credential) override {
    MUSTER_RETURN_IF_ERROR(certificates_->UpdateRoot(credential.roots));
    return certificates_->UpdateIdentityKeyCertPair(
        std::vector<tls::IdentityKeyOrSignerCertPair>{
            {credential.key, credential.certificate}});
  }

 private:
  absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> Secure(
      const Security& security) {
    if (!security.has_value()) return grpc::InsecureServerCredentials();
    certificates_ = std::make_shared<tls::InMemoryCertificateProvider>();
    MUSTER_RETURN_IF_ERROR(Renew(*security));
    MUSTER_ASSIGN_OR_RETURN(
        auto options, tls::TlsServerCredentialsOptions::Create(certificates_));
    options.set_root_certificate_provider(certificates_);
    options.set_cert_request_type(
        GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    return tls::TlsServerCredentials(options);
  }

  std::shared_ptr<tls::InMemoryCertificateProvider> certificates_;
  wire::Endpoint endpoint_;
  Service service_;
  HealthService health_{Generated::service_full_name()};
  std::unique_ptr<grpc::ServerCompletionQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
  std::shared_ptr<Door> door_;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcListener>> ListenGrpc(
    const wire::Endpoint& endpoint, const Security& security, Acceptor acceptor,
    OperateAs operate) {
  MUSTER_RETURN_IF_ERROR(CheckFree(endpoint));
  auto listener = std::make_unique<Port>(endpoint, std::move(operate));
  MUSTER_RETURN_IF_ERROR(listener->Start(security, std::move(acceptor)));
  return listener;
}

void PollGrpcDirectly() {
  constexpr char kVariable[] = "GRPC_EXPERIMENTS";
  if (!wire::GetEnv(kVariable).empty()) return;
  setenv(kVariable,
         "-event_engine_client,-event_engine_listener,-event_engine_for_all_"
         "other_endpoints,-pollset_alternative",
         1);
  // This makes gRPC read its variables, so that child processes need not get
  // it.
  gpr_log_verbosity_init();
  unsetenv(kVariable);
}

void PutHandshakesLast() {
  // On Linux a priority is the thread's own, and those that it starts inherit
  // it.
  std::jthread([] {
    constexpr int kNiceness = 10;
    std::ignore = nice(kNiceness);
    grpc_init();
    static const absl::NoDestructor kPool(
        grpc_event_engine::experimental::GetDefaultEventEngine());
  }).join();
}

void QuietGrpcLogs() {
  if (!wire::GetEnv("GRPC_VERBOSITY").empty()) return;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
}

}  // namespace muster::transport
