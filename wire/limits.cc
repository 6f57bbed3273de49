#include "wire/limits.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::wire {
namespace {

using v1::Arrive;
using v1::StoreOp;

size_t TotalSize(const google::protobuf::RepeatedPtrField<std::string>& parts) {
  size_t total = 0;
  for (const std::string& part : parts) total += part.size();
  return total;
}

bool HasRightArity(const StoreOp& op) {
  const int keys = op.keys_size();
  const int values = op.values_size();
  switch (op.kind()) {
    case StoreOp::KIND_SET:
      return keys == values;
    case StoreOp::KIND_GET:
    case StoreOp::KIND_WAIT:
    case StoreOp::KIND_CHECK:
    case StoreOp::KIND_DELETE:
      return values == 0;
    case StoreOp::KIND_COMPARE_AND_SET:
      return keys == 1 && (values == 1 || values == 2);
    case StoreOp::KIND_APPEND:
    case StoreOp::KIND_PUSH:
      return keys == 1 && values == 1;
    case StoreOp::KIND_LIST:
      return (keys == 1 || keys == 2) && values == 0;
    case StoreOp::KIND_NEXT_CHANGES:
    case StoreOp::KIND_UNWATCH:
      return keys == 0 && values == 0;
    case StoreOp::KIND_TRY_GET:
    case StoreOp::KIND_ADD:
    case StoreOp::KIND_DELETE_PREFIX:
    case StoreOp::KIND_COUNT:
    case StoreOp::KIND_POP:
    case StoreOp::KIND_QUEUE_SIZE:
    case StoreOp::KIND_WATCH:
      return keys == 1 && values == 0;
    default:
      return false;
  }
}

size_t ValuesNeeded(const Arrive& arrive, size_t rank, size_t size) {
  switch (arrive.kind()) {
    case Arrive::KIND_BROADCAST:
      return rank == arrive.root() ? 1 : 0;
    case Arrive::KIND_SCATTER:
      return rank == arrive.root() ? size : 0;
    case Arrive::KIND_GATHER:
    case Arrive::KIND_ALL_GATHER:
    case Arrive::KIND_CONCATENATE:
      return 1;
    default:
      return 0;
  }
}

}  // namespace

absl::Status CheckSize(std::string_view what, size_t size, size_t limit) {
  if (size <= limit) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      what, " is ", size, " bytes; the limit is ", FormatBytes(limit)));
}

absl::Status CheckName(std::string_view what, std::string_view name) {
  if (name.empty()) return Invalid(what, " is empty");
  MUSTER_RETURN_IF_ERROR(CheckSize(what, name.size(), kMaxName));
  if (Printable(name) != name) {
    return Invalid(what, " ", Quote(name), " is not printable UTF-8");
  }
  return absl::OkStatus();
}

absl::Status CheckConfig(const v1::JobConfig& config) {
  const uint32_t max = config.max_size();
  const uint64_t most =
      uint64_t{std::max(max, config.min_size())} + config.spares();
  if (most > kMaxMembers) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the job would have ", most, " members; the limit is ", kMaxMembers));
  }
  if (max == 0) return absl::OkStatus();
  if (config.min_size() > max) {
    return Invalid("min_size ", config.min_size(), " is above the size, ", max);
  }
  if (config.multiple() != 0 && max % config.multiple() != 0) {
    return Invalid("the size, ", max, ", is not a multiple of ",
                   config.multiple());
  }
  return absl::OkStatus();
}

absl::Status CheckJoin(const v1::Join& join) {
  MUSTER_RETURN_IF_ERROR(CheckName("the job's name", join.job()));
  MUSTER_RETURN_IF_ERROR(CheckName("the host's name", join.host()));
  MUSTER_RETURN_IF_ERROR(CheckConfig(join.config()));
  for (const std::string& user : join.admit()) {
    MUSTER_RETURN_IF_ERROR(CheckName("the name of a user to admit", user));
  }
  if (join.slots() > kMaxMembers) {
    return Invalid(join.slots(), " slots are more than ", kMaxMembers);
  }
  const uint32_t size = join.config().max_size();
  const uint32_t bound = size == 0 ? kMaxMembers : size;
  if (join.has_rank() && join.rank() >= bound) {
    return Invalid("rank ", join.rank(), " is out of range: ranks are 0 to ",
                   bound - 1);
  }
  return absl::OkStatus();
}

absl::Status CheckStoreOp(const StoreOp& op) {
  if (!HasRightArity(op)) {
    return Invalid("store operation ", static_cast<int>(op.kind()),
                   " does not take ", op.keys_size(), " keys and ",
                   op.values_size(), " values");
  }
  if (static_cast<size_t>(op.keys_size()) > kMaxMembers) {
    return absl::ResourceExhaustedError(absl::StrCat(
        "the call has ", op.keys_size(), " keys; the limit is ", kMaxMembers));
  }
  for (const std::string& key : op.keys()) {
    MUSTER_RETURN_IF_ERROR(CheckSize("the key", key.size(), kMaxKey));
  }
  MUSTER_RETURN_IF_ERROR(
      CheckSize("the total of the keys", TotalSize(op.keys()), kMaxKeysInCall));
  return CheckSize(
      op.values_size() > 1 ? "the total of the values" : "the value",
      TotalSize(op.values()), kMaxValue);
}

absl::Status CheckArrival(const Arrive& arrive, size_t rank, size_t size) {
  if (arrive.kind() == Arrive::KIND_UNSPECIFIED ||
      !Arrive::Kind_IsValid(arrive.kind())) {
    return Invalid("round kind ", static_cast<int>(arrive.kind()),
                   " is unknown");
  }
  if (arrive.kind() == Arrive::KIND_STEP && arrive.group() != kWorld) {
    return Invalid("steps belong to the world group");
  }
  if (arrive.root() >= size) {
    return Invalid("root ", static_cast<int32_t>(arrive.root()),
                   " is out of range: ranks are 0 to ", size - 1);
  }
  MUSTER_RETURN_IF_ERROR(
      CheckSize("the label", arrive.label().size(), kMaxText));
  const size_t needed = ValuesNeeded(arrive, rank, size);
  if (static_cast<size_t>(arrive.values_size()) != needed) {
    return Invalid("the call needs ", needed, " values, but has ",
                   arrive.values_size());
  }
  return CheckSize("the payload", TotalSize(arrive.values()), kMaxValue);
}

bool HasEffect(const v1::Request& request) {
  if (request.has_list_members() || request.has_dispute()) return false;
  if (!request.has_store()) return true;
  switch (request.store().kind()) {
    case StoreOp::KIND_GET:
    case StoreOp::KIND_TRY_GET:
    case StoreOp::KIND_WAIT:
    case StoreOp::KIND_CHECK:
    case StoreOp::KIND_LIST:
    case StoreOp::KIND_COUNT:
    case StoreOp::KIND_QUEUE_SIZE:
    case StoreOp::KIND_NEXT_CHANGES:
      return false;
    default:
      return true;
  }
}

}  // namespace muster::wire
