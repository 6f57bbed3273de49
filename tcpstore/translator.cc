#include "tcpstore/translator.h"

#include <memory>
#include <vector>

#include "muster/v1/result.pb.h"

namespace muster::tcpstore {
namespace {

using v1::StoreOp;

template <typename T>
std::string Raw(T number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string Text(const std::string& bytes) {
  return Raw(uint64_t{bytes.size()}) + bytes;
}

std::string Number(const v1::Result& result) { return Raw(result.number()); }

// PyTorch reads a key that is missing as empty.
std::string Value(const v1::Result& result) {
  return Text(result.values().empty() ? "" : result.values(0));
}

StoreOp Make(StoreOp::Kind kind, Request request) {
  StoreOp op;
  op.set_kind(kind);
  op.set_amount(request.number);
  for (std::string& key : request.keys) op.add_keys(std::move(key));
  for (std::string& value : request.values) op.add_values(std::move(value));
  op.set_or_queue(true);
  op.set_at_once(true);
  return op;
}

void Ignore(v1::Result&) {}

}  // namespace

void Translator::Handle(Request request) {
  // A stock client's get is a wait and then a get, so the wait brings the
  // value.
  if (const auto peeked = std::exchange(peeked_, std::nullopt);
      peeked && request.op == Op::kGet && request.keys[0] == peeked->key) {
    Answer(Text(peeked->value));
  } else {
    Translate(std::move(request));
  }
}

void Translator::Translate(Request request) {
  const auto make = [&](StoreOp::Kind kind) {
    return Make(kind, std::move(request));
  };
  switch (request.op) {
    case Op::kValidate:
      break;
    case Op::kPing:
      Answer(Raw(static_cast<uint32_t>(request.number)));
      break;
    case Op::kSet:
    case Op::kMultiSet:
      port_.Submit(make(StoreOp::KIND_SET), Ignore);
      break;
    case Op::kAppend:
      port_.Submit(make(StoreOp::KIND_APPEND), Ignore);
      break;
    case Op::kQueuePush:
      port_.Submit(make(StoreOp::KIND_PUSH), Ignore);
      break;
    case Op::kCompareSet:
      CompareSet(request, /*expect_absent=*/request.values[0].empty());
      break;
    case Op::kGet:
    case Op::kMultiGet:
      GetEach(std::move(request.keys));
      break;
    case Op::kAdd:
      Ask(make(StoreOp::KIND_ADD), Number);
      break;
    case Op::kDelete:
      Ask(make(StoreOp::KIND_DELETE), Number);
      break;
    case Op::kQueueLength:
      Ask(make(StoreOp::KIND_QUEUE_SIZE), Number);
      break;
    case Op::kCount:
      Ask(Make(StoreOp::KIND_COUNT, {.keys = {""}}), Number);
      break;
    case Op::kCheck:
      Ask(make(StoreOp::KIND_CHECK), [](const v1::Result& result) {
        return Raw<uint8_t>(result.flag() ? 0 : 1);
      });
      break;
    case Op::kQueuePop:
      Ask(make(StoreOp::KIND_POP), [](const v1::Result& result) {
        return Number(result) + (result.number() > 0 ? Value(result) : "");
      });
      break;
    case Op::kListKeys:
      Ask(Make(StoreOp::KIND_LIST, {.keys = {""}}),
          [](const v1::Result& result) {
            std::string bytes = Raw<uint64_t>(result.values_size());
            for (const std::string& key : result.values()) bytes += Text(key);
            return bytes;
          });
      break;
    case Op::kWait:
      Wait(make(StoreOp::KIND_WAIT));
      break;
    case Op::kBarrier:
      // The wait goes first, as one who is released may delete the counter.
      Wait(Make(StoreOp::KIND_WAIT, request));
      request.number = 1;
      port_.Submit(make(StoreOp::KIND_ADD), Ignore);
      break;
    case Op::kCancelWait:
      CancelWait();
      Answer(Raw<uint8_t>(1));
  }
}

void Translator::Answer(std::string_view bytes) {
  busy_ = false;
  port_.Send(bytes);
}

void Translator::Ask(StoreOp op, Encode encode) {
  busy_ = true;
  port_.Submit(std::move(op),
               [this, encode](v1::Result& result) { Answer(encode(result)); });
}

void Translator::Wait(StoreOp op) {
  busy_ = true;
  op.set_waiter(waiter_);
  op.set_peek(op.keys_size() == 1 && op.amount() == 0);
  std::string key = op.peek() ? op.keys(0) : "";
  waiting_ = port_.Submit(
      std::move(op),
      [this, wait = ++waits_, key = std::move(key)](v1::Result& result) {
        if (wait != waits_ || std::exchange(waiting_, 0) == 0) {
          return;
        }
        if (!result.values().empty()) {
          peeked_ = {key, std::move(*result.mutable_values(0))};
        }
        Answer(Raw<uint8_t>(0));
      });
}

void Translator::CancelWait() {
  if (waiting_ == 0) return;
  port_.Cancel(std::exchange(waiting_, 0));
  busy_ = false;
}

void Translator::GetEach(std::vector<std::string> keys) {
  struct Gathered {
    std::vector<std::string> values;
    size_t missing;
  };
  busy_ = !keys.empty();
  const auto all = std::make_shared<Gathered>(
      std::vector<std::string>(keys.size()), keys.size());
  for (size_t i = 0; i < keys.size(); ++i) {
    port_.Submit(Make(StoreOp::KIND_TRY_GET, {.keys = {std::move(keys[i])}}),
                 [this, all, i](v1::Result& result) {
                   all->values[i] = Value(result);
                   if (--all->missing > 0) return;
                   for (const std::string& value : all->values) Answer(value);
                 });
  }
}

// An empty `expected` matches a key that is empty or absent, so those are tried
// in turn. The reply is the value afterwards, or `expected` if there is none.
void Translator::CompareSet(const Request& request, bool expect_absent) {
  busy_ = true;
  Request attempt{.keys = request.keys, .values = {request.values[1]}};
  if (!expect_absent) attempt.values.push_back(request.values[0]);
  port_.Submit(
      Make(StoreOp::KIND_COMPARE_AND_SET, std::move(attempt)),
      [this, request](v1::Result& result) {
        const bool absent = result.values().empty();
        const std::string& expected = request.values[0];
        if (result.flag()) {
          Answer(Text(request.values[1]));
        } else if (expected.empty() && (absent || result.values(0).empty())) {
          CompareSet(request, absent);
        } else {
          Answer(Text(absent ? expected : result.values(0)));
        }
      });
}

}  // namespace muster::tcpstore
