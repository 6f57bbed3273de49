#ifdef USE_NCCL
#include "comm/nccl/launch.h"

#include <algorithm>
#include <cstring>

namespace muster::internal {
namespace {

using Kind = Primitive::Kind;

// ncclNumTypes for the 16-bit integers, which NCCL lacks.
ncclDataType_t ToNccl(DataType type) {
  constexpr ncclDataType_t kTypes[] = {ncclInt8,     ncclUint8,   ncclNumTypes,
                                       ncclNumTypes, ncclInt32,   ncclUint32,
                                       ncclInt64,    ncclUint64,  ncclFloat16,
                                       ncclBfloat16, ncclFloat32, ncclFloat64};
  return kTypes[static_cast<int>(type)];
}

ncclRedOp_t ToNccl(ReduceOp op) {
  constexpr ncclRedOp_t kOps[] = {ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg};
  return kOps[static_cast<int>(op)];
}

}  // namespace

StreamLaunch::StreamLaunch(const Task& task, const Gpu& gpu,
                           Resources& resources, int own_rank, int ranks)
    : task_(task), gpu_(gpu), resources_(resources) {
  rank = own_rank;
  size = ranks;
  on_host = false;
}

StreamLaunch::~StreamLaunch() {
  for (const CUdeviceptr memory : scratch_) {
    const OnGpu current(gpu_);
    gpu_.lib->cuMemFree(memory);
  }
}

bool StreamLaunch::Supports(Kind kind, DataType type, size_t) const {
  return kind == Kind::kBroadcast || kind == Kind::kAllGather ||
         ToNccl(type) != ncclNumTypes;
}

void* StreamLaunch::Scratch(size_t bytes) {
  if (bytes == 0) return nullptr;
  CUdeviceptr memory = 0;
  scratch_status_.Update(gpu_.lib->Check(
      gpu_.lib->cuMemAllocAsync(&memory, bytes, task_.operation.stream),
      "allocating scratch memory"));
  if (memory != 0) scratch_.push_back(memory);
  return reinterpret_cast<void*>(memory);  // NOLINT(performance-no-int-to-ptr)
}

absl::Status StreamLaunch::PlanBarrier(uint64_t balance) {
  MUSTER_ASSIGN_OR_RETURN(tallies_,
                          resources_.Pinned((size + 1) * sizeof(Tally)));
  auto* tallies = static_cast<Tally*>(tallies_.get());
  tallies[0] = {task_.digest, balance};
  std::fill_n(tallies + 1, size, Tally{});
  const Buffer own(tallies, DataType::kUint8, {sizeof(Tally)});
  const Buffer all(tallies + 1, DataType::kUint8, {size, sizeof(Tally)});
  MUSTER_ASSIGN_OR_RETURN(plan_, MakePlan({.kind = Operation::Kind::kAllGather,
                                           .inputs = {own},
                                           .outputs = {all},
                                           .model = own,
                                           .staged = true},
                                          *this));
  return absl::OkStatus();
}

absl::Status StreamLaunch::WatchInputs() {
  const Operation& operation = task_.operation;
  for (const Buffer& input : operation.inputs) {
    if (input.bytes() == 0 ||
        std::ranges::any_of(operation.outputs, [&](const Buffer& out) {
          return Overlap(input, out);
        })) {
      continue;
    }
    Watched& watched = watched_.emplace_back(input.bytes());
    MUSTER_ASSIGN_OR_RETURN(watched.before, resources_.Pinned(watched.bytes));
    MUSTER_ASSIGN_OR_RETURN(watched.after, resources_.Pinned(watched.bytes));
    plan_.before.push_back({LocalStep::Kind::kCopy, watched.before.get(),
                            input.data(), watched.bytes});
    plan_.after.push_back({LocalStep::Kind::kCopy, watched.after.get(),
                           input.data(), watched.bytes});
  }
  return absl::OkStatus();
}

absl::Status StreamLaunch::Copy(const std::vector<LocalStep>& steps) {
  for (const LocalStep& step : steps) {
    MUSTER_RETURN_IF_ERROR(gpu_.lib->Check(
        gpu_.lib->cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(step.to),
                                reinterpret_cast<CUdeviceptr>(step.from),
                                step.bytes, task_.operation.stream),
        "a copy"));
  }
  return absl::OkStatus();
}

absl::Status StreamLaunch::Begin(uint64_t balance, bool watch) {
  const Operation& operation = task_.operation;
  // NCCL launches from a thread of its own, where this names another stream.
  if (operation.stream == CU_STREAM_PER_THREAD) {
    return wire::Invalid(
        "a Communicator cannot use cudaStreamPerThread; create a stream");
  }
  const OnGpu current(gpu_);
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  MUSTER_RETURN_IF_ERROR(
      gpu_.lib->Check(gpu_.lib->cuStreamIsCapturing(operation.stream, &capture),
                      "using the stream"));
  if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
    return absl::UnimplementedError(
        "a Communicator cannot be captured in a CUDA graph; use "
        "CreateNcclComm");
  }
  if (operation.kind == Operation::Kind::kBarrier ||
      operation.kind == Operation::Kind::kClose) {
    MUSTER_RETURN_IF_ERROR(PlanBarrier(balance));
  } else {
    MUSTER_ASSIGN_OR_RETURN(plan_, MakePlan(operation, *this));
  }
  MUSTER_RETURN_IF_ERROR(scratch_status_);
  if (watch && !operation.staged) MUSTER_RETURN_IF_ERROR(WatchInputs());
  return Copy(plan_.before);
}

absl::Status StreamLaunch::Communicate(ncclComm_t comm) {
  const Library& lib = *gpu_.lib;
  const Primitive& p = plan_.primitive;
  Stream stream = task_.operation.stream;
  const size_t bytes = p.count * SizeOf(p.type);
  const ncclDataType_t type = ToNccl(p.type);
  const ncclRedOp_t op = ToNccl(p.op);
  const OnGpu current(gpu_);
  ncclResult_t result = ncclSuccess;
  switch (p.kind) {
    case Kind::kAllReduce:
      result =
          lib.ncclAllReduce(p.input, p.output, p.count, type, op, comm, stream);
      break;
    case Kind::kReduce:
      result = lib.ncclReduce(p.input, p.output, p.count, type, op, p.root,
                              comm, stream);
      break;
    case Kind::kReduceScatter:
      result = lib.ncclReduceScatter(p.input, p.output, p.count, type, op, comm,
                                     stream);
      break;
    case Kind::kBroadcast:
      result = lib.ncclBroadcast(p.output, p.output, bytes, ncclUint8, p.root,
                                 comm, stream);
      break;
    case Kind::kAllGather:
      result =
          lib.ncclAllGather(p.input, p.output, bytes, ncclUint8, comm, stream);
      break;
    case Kind::kExchange:
      for (const Message& m : p.messages) {
        result = m.is_send ? lib.ncclSend(m.data, m.bytes, ncclUint8, m.peer,
                                          comm, stream)
                           : lib.ncclRecv(m.data, m.bytes, ncclUint8, m.peer,
                                          comm, stream);
        if (result != ncclSuccess && result != ncclInProgress) break;
      }
  }
  return lib.Check(result, "an operation");
}

absl::Status StreamLaunch::End() {
  const Library& lib = *gpu_.lib;
  Stream stream = task_.operation.stream;
  const OnGpu current(gpu_);
  MUSTER_RETURN_IF_ERROR(Copy(plan_.after));
  for (const CUdeviceptr memory : scratch_) lib.cuMemFreeAsync(memory, stream);
  scratch_.clear();
  MUSTER_ASSIGN_OR_RETURN(auto event, resources_.Event());
  MUSTER_RETURN_IF_ERROR(
      lib.Check(lib.cuEventRecord(event.get(), stream), "cuEventRecord"));
  event_ = std::move(event);
  return absl::OkStatus();
}

bool StreamLaunch::RanksAgree() const {
  if (tallies_ == nullptr) return true;
  const auto* tallies = static_cast<const Tally*>(tallies_.get());
  uint64_t balance = 0;
  for (int i = 1; i <= size; ++i) {
    if (tallies[i].digest != task_.digest) return false;
    balance += tallies[i].balance;
  }
  return balance == 0;
}

bool StreamLaunch::InputsChanged() const {
  return std::ranges::any_of(watched_, [](const Watched& watched) {
    return std::memcmp(watched.before.get(), watched.after.get(),
                       watched.bytes) != 0;
  });
}

}  // namespace muster::internal
#endif  // USE_NCCL
