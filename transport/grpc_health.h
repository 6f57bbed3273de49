#ifndef MUSTER_TRANSPORT_GRPC_HEALTH_H_
#define MUSTER_TRANSPORT_GRPC_HEALTH_H_

#include <grpcpp/grpcpp.h>
#include <grpcpp/impl/proto_utils.h>
#include <grpcpp/support/method_handler.h>

#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "google/protobuf/wrappers.pb.h"

namespace muster::transport {

// grpc.health.v1.Health, for a server that serves for as long as it runs.
// gRPC's own brings threads that compete for the sockets, at a quarter more CPU
// a frame.
class HealthService final : public grpc::Service {
 public:
  explicit HealthService(std::string service) : service_(std::move(service)) {
    namespace rpc = grpc::internal;
    AddMethod(new rpc::RpcServiceMethod(
        "/grpc.health.v1.Health/Check", rpc::RpcMethod::NORMAL_RPC,
        new rpc::RpcMethodHandler<HealthService, Name, State>(
            &HealthService::Check, this)));
    AddMethod(new rpc::RpcServiceMethod(
        "/grpc.health.v1.Health/Watch", rpc::RpcMethod::SERVER_STREAMING,
        new rpc::ServerStreamingHandler<HealthService, Name, State>(
            &HealthService::Watch, this)));
  }

 private:
  // These are encoded as the standard's request and response are.
  using Name = google::protobuf::StringValue;
  using State = google::protobuf::Int32Value;

  grpc::Status Check(grpc::ServerContext*, const Name* name,
                     State* state) const {
    constexpr int kServing = 1;
    constexpr int kServiceUnknown = 3;
    const bool known = name->value().empty() || name->value() == service_;
    state->set_value(known ? kServing : kServiceUnknown);
    return known ? grpc::Status::OK
                 : grpc::Status(grpc::NOT_FOUND, "no such service");
  }

  grpc::Status Watch(grpc::ServerContext* context, const Name* name,
                     grpc::ServerWriter<State>* writer) const {
    State state;
    (void)Check(context, name, &state);  // The state says the same.
    writer->Write(state);
    while (!context->IsCancelled()) absl::SleepFor(absl::Milliseconds(200));
    return grpc::Status::OK;
  }

  const std::string service_;
};

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_GRPC_HEALTH_H_
