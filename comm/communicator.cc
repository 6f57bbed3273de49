#include "muster/communicator.h"

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "comm/comm.h"
#include "comm/host_comm.h"
#include "comm/nccl_backend.h"
#include "muster/backend.h"
#include "wire/error.h"

namespace muster {
namespace {

using internal::Operation;
using Kind = Operation::Kind;
using Side = Operation::Buffers;

Side OnlyIf(bool used, const Buffer& buffer) {
  return used ? Side{buffer} : Side();
}

Side ToSide(const Communicator::Buffers& list) {
  return {list.begin(), list.end()};
}

std::string DefaultBackend() {
  const absl::StatusOr<BackendFactory> gloo = FindBackend("gloo");
  return gloo.ok() && (*gloo)().ok() ? "gloo" : "builtin";
}

}  // namespace

absl::StatusOr<Communicator> Communicator::Create(
    const Group& group, std::string_view backend,
    const CommunicatorOptions& options) {
  std::string name(backend);
  if (name.empty()) {
    name = DefaultBackend();
  } else if (!FindBackend(name).ok()) {
    name = absl::AsciiStrToLower(absl::StripAsciiWhitespace(backend));
  }
  MUSTER_ASSIGN_OR_RETURN(internal::Setup setup,
                          internal::Agree(group, name, options));
  if (name == "nccl") {
    MUSTER_ASSIGN_OR_RETURN(auto comms,
                            CreateNcclComms(setup, {options.device}));
    return Communicator(std::move(comms[0]));
  }
  MUSTER_ASSIGN_OR_RETURN(auto comm, CreateHostComm(std::move(setup)));
  return Communicator(std::move(comm));
}

absl::StatusOr<std::vector<Communicator>> Communicator::CreateForDevices(
    const Group& group, const std::vector<int>& devices,
    const CommunicatorOptions& options) {
  MUSTER_ASSIGN_OR_RETURN(const internal::Setup setup,
                          internal::Agree(group, "nccl", options));
  MUSTER_ASSIGN_OR_RETURN(
      auto comms, CreateNcclComms(setup, {devices.begin(), devices.end()}));
  std::vector<Communicator> communicators;
  communicators.reserve(comms.size());
  for (auto& comm : comms) {
    communicators.push_back(Communicator(std::move(comm)));
  }
  return communicators;
}

void Communicator::Together(const std::function<void()>& calls) {
  internal::LaunchTogether(calls);
}

Communicator& Communicator::operator=(Communicator&& other) noexcept {
  const Communicator old(std::exchange(comm_, std::move(other.comm_)));
  return *this;
}

Communicator::~Communicator() {
  if (comm_ == nullptr) return;
  if (comm_->CheckProcess().ok()) {
    comm_->Shut(/*agreed=*/false).IgnoreError();
  } else {
    // Its threads are the parent's, so a forked child must not free it.
    static absl::NoDestructor<std::vector<std::shared_ptr<internal::Comm>>>
        kept;
    kept->push_back(std::move(comm_));
  }
}

int Communicator::rank() const { return comm_->rank(); }
int Communicator::size() const { return comm_->size(); }
int Communicator::device() const { return comm_->device(); }
const std::string& Communicator::backend() const {
  return comm_->setup().backend;
}
absl::Status Communicator::status() const { return comm_->status(); }

Work Communicator::AllReduce(const Buffer& input, const Buffer& output,
                             ReduceOp op, Stream stream) {
  return comm_->Start(
      {Kind::kAllReduce, {input}, {output}, input, op, 0, stream});
}

Work Communicator::Reduce(const Buffer& input, const Buffer& output,
                          ReduceOp op, int root, Stream stream) {
  return comm_->Start({Kind::kReduce,
                       {input},
                       OnlyIf(rank() == root, output),
                       input,
                       op,
                       root,
                       stream});
}

Work Communicator::Broadcast(const Buffer& data, int root, Stream stream) {
  return comm_->Start({Kind::kBroadcast,
                       OnlyIf(rank() == root, data),
                       OnlyIf(rank() != root, data),
                       data,
                       {},
                       root,
                       stream});
}

Work Communicator::AllGather(const Buffer& input, const Buffer& output,
                             Stream stream) {
  return comm_->Start(
      {Kind::kAllGather, {input}, {output}, input, {}, 0, stream});
}

Work Communicator::Gather(const Buffer& input, const Buffer& output, int root,
                          Stream stream) {
  return comm_->Start({Kind::kGather,
                       {input},
                       OnlyIf(rank() == root, output),
                       input,
                       {},
                       root,
                       stream});
}

Work Communicator::Scatter(const Buffer& input, const Buffer& output, int root,
                           Stream stream) {
  return comm_->Start({Kind::kScatter,
                       OnlyIf(rank() == root, input),
                       {output},
                       output,
                       {},
                       root,
                       stream});
}

Work Communicator::ScatterList(const Buffers& inputs, const Buffer& output,
                               int root, Stream stream) {
  const bool is_root = rank() == root;
  return comm_->Start({Kind::kScatter,
                       is_root ? ToSide(inputs) : Side(),
                       {output},
                       output,
                       {},
                       root,
                       stream,
                       /*is_list=*/is_root});
}

Work Communicator::ReduceScatter(const Buffer& input, const Buffer& output,
                                 ReduceOp op, Stream stream) {
  return comm_->Start(
      {Kind::kReduceScatter, {input}, {output}, output, op, 0, stream});
}

Work Communicator::ReduceScatterList(const Buffers& inputs,
                                     const Buffer& output, ReduceOp op,
                                     Stream stream) {
  return comm_->Start({Kind::kReduceScatter,
                       ToSide(inputs),
                       {output},
                       output,
                       op,
                       0,
                       stream,
                       /*is_list=*/true});
}

Work Communicator::AllToAll(const Buffer& input, const Buffer& output,
                            Stream stream) {
  return comm_->Start(
      {Kind::kAllToAll, {input}, {output}, input, {}, 0, stream});
}

Work Communicator::AllToAllList(const Buffers& inputs, const Buffers& outputs,
                                Stream stream) {
  const Buffer model = inputs.empty() ? Buffer() : inputs[0].Slice(0, 0);
  return comm_->Start({Kind::kAllToAllList,
                       ToSide(inputs),
                       ToSide(outputs),
                       model,
                       {},
                       0,
                       stream});
}

Work Communicator::Barrier(Stream stream) {
  return comm_->Start({.kind = Kind::kBarrier, .stream = stream});
}

Work Communicator::Batch(const std::vector<Transfer>& transfers,
                         Stream stream) {
  Operation operation{.kind = Kind::kTransfers, .stream = stream};
  for (const Transfer& transfer : transfers) {
    (transfer.is_send ? operation.inputs : operation.outputs)
        .push_back(transfer.data);
    (transfer.is_send ? operation.to : operation.from).push_back(transfer.peer);
  }
  return comm_->Start(std::move(operation));
}

absl::StatusOr<std::optional<Communicator>> Communicator::Split(int color,
                                                                int key) {
  MUSTER_RETURN_IF_ERROR(status());
  const internal::Setup& setup = comm_->setup();
  if (size() != setup.group.size()) {
    return absl::FailedPreconditionError(
        "a process has several ranks of this communicator; split its group, "
        "and "
        "call CreateForDevices on that");
  }
  // So that a rank which makes another call instead is an error.
  MUSTER_RETURN_IF_ERROR(Barrier().Wait());
  MUSTER_ASSIGN_OR_RETURN(const std::optional<Group> group,
                          setup.group.Split(color, key, setup.timeout));
  if (!group) return std::nullopt;
  return Create(*group, setup.backend,
                {device(), setup.timeout, setup.check, setup.ranks_per_id});
}

absl::Status Communicator::Close() {
  MUSTER_RETURN_IF_ERROR(status());
  comm_->WaitForAll();
  MUSTER_RETURN_IF_ERROR(comm_->Start({.kind = Kind::kClose}).Wait());
  return comm_->Shut(/*agreed=*/true);
}

absl::StatusOr<Buffer> Communicator::Allocate(DataType type,
                                              const Shape& shape) {
  // Checked as a buffer that exists, so that only the shape can be at fault.
  const Buffer model(this, type, shape);
  MUSTER_RETURN_IF_ERROR(internal::CheckBuffer(model, false, kHost));
  MUSTER_ASSIGN_OR_RETURN(auto memory, comm_->Allocate(model.bytes()));
  return Buffer(memory.get(), type, model.shape(), device()).OwnedBy(memory);
}

absl::Status Communicator::Copy(const Buffer& from, const Buffer& to) {
  for (const Buffer* buffer : {&from, &to}) {
    MUSTER_RETURN_IF_ERROR(internal::CheckBuffer(
        *buffer, buffer == &to, buffer->device() == kHost ? kHost : device()));
  }
  if (from.bytes() != to.bytes()) {
    return wire::Invalid("cannot copy ", internal::Describe(from), " to ",
                         internal::Describe(to));
  }
  if (from.bytes() == 0) return absl::OkStatus();
  return comm_->Copy(from.data(), to.data(), from.bytes());
}

}  // namespace muster
