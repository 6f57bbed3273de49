// The requests of PyTorch's TCPStore: an opcode, and then fields in which
// integers are little-endian and a string is a 64-bit length and its bytes.
#ifndef MUSTER_TCPSTORE_PARSER_H_
#define MUSTER_TCPSTORE_PARSER_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace muster::tcpstore {

enum class Op : uint8_t {
  kValidate,
  kSet,
  kCompareSet,
  kGet,
  kAdd,
  kCheck,
  kWait,
  kCount,
  kDelete,
  kAppend,
  kMultiGet,
  kMultiSet,
  kCancelWait,
  kPing,
  kQueuePush,
  kQueuePop,
  kQueueLength,
  kListKeys,
  kBarrier,
};

struct Request {
  Op op = Op::kValidate;
  std::vector<std::string> keys;
  std::vector<std::string> values;
  int64_t number = 0;
  bool operator==(const Request&) const = default;
};

// Reads one client's stream. Not thread-safe.
class Parser {
 public:
  // Takes whole fields off the front of `input`, up to the end of one request,
  // and returns that if it is complete. Lengths and counts are checked as soon
  // as they have arrived. After an error, the connection must be closed.
  absl::StatusOr<std::optional<Request>> Next(std::string_view& input);

 private:
  // Returns whether the field was there in full.
  absl::StatusOr<bool> TakeField(char kind, std::string_view& input);

  bool validated_ = false;
  std::optional<Request> request_;
  std::string_view fields_;  // Those that are left.
  std::string_view repeated_;
  uint64_t repeats_ = 0;
  size_t key_bytes_ = 0;
  size_t value_bytes_ = 0;
};

}  // namespace muster::tcpstore

#endif  // MUSTER_TCPSTORE_PARSER_H_
