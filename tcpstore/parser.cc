#include "tcpstore/parser.h"

#include <iterator>
#include <utility>

#include "wire/error.h"
#include "wire/limits.h"

namespace muster::tcpstore {
namespace {

// By opcode: a key, a value, a 4-byte or an 8-byte integer, or a count of
// repeats of all that follows.
constexpr std::string_view kFields[] = {
    "4",  "kv",  "kvv", "k", "k8", "nk", "nk", "", "k", "kv",
    "nk", "nkv", "",    "4", "kv", "k",  "k",  "", "k8"};
static_assert(std::size(kFields) == static_cast<size_t>(Op::kBarrier) + 1);

constexpr int64_t kMagic = 0x3C85F7CE;
// PyTorch's own limits.
constexpr size_t kLargestValue = 8 * wire::kMiB;
constexpr uint64_t kMostKeys = 131'072;

}  // namespace

absl::StatusOr<bool> Parser::TakeField(char kind, std::string_view& input) {
  const size_t width = kind == '4' ? sizeof(uint32_t) : sizeof(uint64_t);
  uint64_t number = 0;
  if (input.copy(reinterpret_cast<char*>(&number), width) < width) return false;
  if (kind == 'k' || kind == 'v') {
    const bool is_key = kind == 'k';
    size_t& total = is_key ? key_bytes_ : value_bytes_;
    MUSTER_RETURN_IF_ERROR(
        wire::CheckSize(is_key ? "a key" : "a value", number,
                        is_key ? wire::kMaxKey : kLargestValue));
    MUSTER_RETURN_IF_ERROR(
        wire::CheckSize("a request", total + number,
                        is_key ? wire::kMaxKeysInCall : wire::kMaxValue));
    if (input.size() < width + number) return false;
    total += number;
    (is_key ? request_->keys : request_->values)
        .emplace_back(input.substr(width, number));
    input.remove_prefix(number);
  } else if (kind != 'n') {
    request_->number = static_cast<int64_t>(number);
  } else if (number > kMostKeys) {
    return wire::Invalid("a request has ", number, " keys; the limit is ",
                         kMostKeys);
  } else {
    repeats_ = number;
  }
  input.remove_prefix(width);
  return true;
}

absl::StatusOr<std::optional<Request>> Parser::Next(std::string_view& input) {
  if (!request_) {
    if (input.empty()) return std::nullopt;
    const auto opcode = static_cast<uint8_t>(input[0]);
    if (!validated_ && opcode != 0) {
      return wire::Invalid("it is not a TCPStore client");
    }
    if (opcode >= std::size(kFields)) {
      return wire::Invalid(
          "opcode ", opcode,
          " is unknown; this release of PyTorch may be too new");
    }
    input.remove_prefix(1);
    request_ = Request{static_cast<Op>(opcode)};
    fields_ = kFields[opcode];
    key_bytes_ = value_bytes_ = 0;
  }
  while (!fields_.empty() || repeats_ > 0) {
    if (fields_.empty()) {
      fields_ = repeated_;
      --repeats_;
    }
    const char kind = fields_[0];
    MUSTER_ASSIGN_OR_RETURN(const bool taken, TakeField(kind, input));
    if (!taken) return std::nullopt;
    fields_.remove_prefix(1);
    if (kind == 'n') repeated_ = std::exchange(fields_, {});
  }
  if (request_->op == Op::kValidate && request_->number != kMagic) {
    return wire::Invalid("it is not a TCPStore client");
  }
  validated_ = true;
  return std::exchange(request_, std::nullopt);
}

}  // namespace muster::tcpstore
