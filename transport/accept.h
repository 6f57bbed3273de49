#ifndef MUSTER_TRANSPORT_ACCEPT_H_
#define MUSTER_TRANSPORT_ACCEPT_H_

#include <chrono>
#include <memory>
#include <utility>

#include "asio/error_code.hpp"
#include "asio/steady_timer.hpp"

namespace muster::transport {

// Gives each client's socket to `admit`, until the acceptor is closed. `admit`
// must keep the acceptor alive. For the loop's thread; it does not block.
template <typename Acceptor, typename Admit>
void AcceptAll(Acceptor& acceptor, Admit admit) {
  acceptor.async_accept([&acceptor, admit = std::move(admit)](
                            asio::error_code error,
                            typename Acceptor::protocol_type::socket socket) {
    if (!acceptor.is_open()) return;
    if (error) {  // Out of descriptors, most likely.
      const auto retry = std::make_shared<asio::steady_timer>(
          acceptor.get_executor(), std::chrono::milliseconds(100));
      retry->async_wait([&acceptor, admit, retry](asio::error_code) {
        AcceptAll(acceptor, admit);
      });
      return;
    }
    AcceptAll(acceptor, admit);
    admit(std::move(socket));
  });
}

}  // namespace muster::transport

#endif  // MUSTER_TRANSPORT_ACCEPT_H_
