#ifndef MUSTER_TCPSTORE_TRANSLATOR_H_
#define MUSTER_TCPSTORE_TRANSLATOR_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "muster/v1/request.pb.h"
#include "tcpstore/parser.h"

namespace muster::tcpstore {

// Answers one client's requests with operations on a muster store. Nothing
// blocks, and nothing is thread-safe.
class Translator {
 public:
  using Done = std::function<void(v1::Result&)>;

  // `done` is called later, only with a success, and only while the translator
  // lives. Operations must begin in the order in which they are submitted.
  class Port {
   public:
    virtual ~Port() = default;
    // Returns a number for Cancel.
    virtual uint64_t Submit(v1::StoreOp op, Done done) = 0;
    virtual void Cancel(uint64_t number) = 0;
    virtual void Send(std::string_view bytes) = 0;
  };

  // `port` must outlive it. `waiter` names the client in the job's status.
  Translator(Port& port, std::string waiter)
      : port_(port), waiter_(std::move(waiter)) {}

  // Replies go in order, so a request has to wait for the last one's.
  bool CanHandle(Op op) const {
    return !busy_ || (op == Op::kCancelWait && waiting_ != 0);
  }
  void Handle(Request request);

  // For a client that is gone.
  void CancelWait();

 private:
  using Encode = std::string (*)(const v1::Result&);

  void Translate(Request request);
  void Ask(v1::StoreOp op, Encode encode);
  void Wait(v1::StoreOp op);
  void GetEach(std::vector<std::string> keys);
  void CompareSet(const Request& request, bool expect_absent);
  void Answer(std::string_view bytes);

  Port& port_;
  const std::string waiter_;
  bool busy_ = false;
  uint64_t waiting_ = 0;  // The number of the wait in progress.
  uint64_t waits_ = 0;
  struct Peeked {
    std::string key;
    std::string value;
  };
  std::optional<Peeked> peeked_;  // By the last request.
};

}  // namespace muster::tcpstore

#endif  // MUSTER_TCPSTORE_TRANSLATOR_H_
