// The least that a barrier over gRPC streams can cost: one thread that answers
// every stream once all have sent a message. It uses none of muster's
// transport.
//
//   bare_server CLIENTS
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>

#include <deque>
#include <functional>
#include <iostream>
#include <string>

#include "transport/credential.h"

namespace {

struct Client {
  grpc::GenericServerContext context;
  grpc::GenericServerAsyncReaderWriter stream{&context};
  grpc::ByteBuffer message;
  std::function<void()> read;
  std::function<void()> on_message;
};

}  // namespace

int main(int, char** argv) {
  const auto security =
      muster::transport::LoadSecurity("", std::nullopt).value();
  auto credentials = grpc::InsecureServerCredentials();
  if (security) {
    grpc::SslServerCredentialsOptions options(
        GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
    options.pem_root_certs = security->certificate;
    options.pem_key_cert_pairs.push_back(
        {security->key, security->certificate});
    credentials = grpc::SslServerCredentials(options);
  }
  grpc::ServerBuilder builder;
  grpc::AsyncGenericService service;
  int port = 0;
  builder.AddListeningPort("127.0.0.1:0", credentials, &port);
  builder.AddChannelArgument(GRPC_ARG_MINIMAL_STACK, 1);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.RegisterAsyncGenericService(&service);
  const auto queue = builder.AddCompletionQueue();
  const auto server = builder.BuildAndStart();

  std::deque<Client> clients(std::stoi(argv[1]));
  size_t arrived = 0;
  for (Client& client : clients) {
    client.read = [&] {
      client.stream.Read(&client.message, &client.on_message);
    };
    client.on_message = [&] {
      if (++arrived < clients.size()) return;
      arrived = 0;
      for (Client& each : clients) each.stream.Write(each.message, &each.read);
    };
    service.RequestCall(&client.context, &client.stream, queue.get(),
                        queue.get(), &client.read);
  }
  std::cout << "listening on 127.0.0.1:" << port << "\n" << std::flush;
  void* tag = nullptr;
  for (bool ok = false; queue->Next(&tag, &ok);) {
    if (ok) (*static_cast<std::function<void()>*>(tag))();
  }
}
