#ifdef USE_NCCL
#include "comm/nccl/bootstrap.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "client/route.h"
#include "muster/nccl/v1/bootstrap.pb.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/text.h"

namespace muster::internal {
namespace {

using absl::FailedPreconditionError;
using absl::StrCat;
using nccl::v1::Assignment;
using nccl::v1::Offer;

absl::Status CheckSettings(bool blocking) {
  if (!wire::GetEnv("NCCL_COMM_ID").empty()) {
    return FailedPreconditionError(
        "NCCL_COMM_ID is set, which would give every communicator the same id; "
        "unset it");
  }
  const std::string forced = wire::GetEnv("NCCL_COMM_BLOCKING");
  if (forced == (blocking ? "0" : "1")) {
    return FailedPreconditionError(
        StrCat("NCCL_COMM_BLOCKING is ", forced,
               blocking ? ", but this communicator is to block"
                        : ", which would keep muster from aborting NCCL",
               "; unset it"));
  }
  return absl::OkStatus();
}

absl::Status OpenGpus(const std::vector<std::optional<int>>& devices,
                      int local_rank, Offer& offer, std::vector<Gpu>& gpus) {
  constexpr size_t kMostDevices = 64;
  if (devices.empty() || devices.size() > kMostDevices) {
    return FailedPreconditionError("a process must give 1 to 64 GPUs");
  }
  MUSTER_ASSIGN_OR_RETURN(const Library* lib, LoadLibrary());
  offer.set_version(lib->version);
  int count = 0;
  MUSTER_RETURN_IF_ERROR(
      lib->Check(lib->cuDeviceGetCount(&count), "counting GPUs"));
  for (const std::optional<int>& wanted : devices) {
    Gpu gpu{lib, wanted.value_or(local_rank % std::max(count, 1))};
    if (gpu.index < 0 || gpu.index >= count) {
      return FailedPreconditionError(
          StrCat("there is no GPU ", gpu.index, ": the process sees ", count));
    }
    CUdevice device = 0;
    CUuuid uuid{};
    MUSTER_RETURN_IF_ERROR(
        lib->Check(lib->cuDeviceGet(&device, gpu.index), "cuDeviceGet"));
    MUSTER_RETURN_IF_ERROR(
        lib->Check(lib->cuDeviceGetUuid(&uuid, device), "cuDeviceGetUuid"));
    MUSTER_RETURN_IF_ERROR(
        lib->Check(lib->cuDevicePrimaryCtxRetain(&gpu.context, device),
                   "opening the GPU"));
    offer.add_gpus(absl::BytesToHexString({uuid.bytes, sizeof(uuid.bytes)}));
    gpus.push_back(gpu);
  }
  return absl::OkStatus();
}

Offer MakeOffer(const Setup& setup,
                const std::vector<std::optional<int>>& devices, bool blocking,
                std::vector<Gpu>& gpus) {
  Member& member = *setup.group.state().member();
  Offer offer;
  offer.set_host(member.options().host);
  offer.set_host_id(wire::GetEnv("NCCL_HOSTID"));
  offer.set_network(
      wire::Printable(StrCat(DescribeInterfaces(), " with NCCL_SOCKET_IFNAME=",
                             wire::Quote(wire::GetEnv("NCCL_SOCKET_IFNAME")))));
  absl::Status status = CheckSettings(blocking);
  if (status.ok()) {
    status = OpenGpus(devices, member.placement().local_rank, offer, gpus);
  }
  offer.set_refusal(wire::Printable(status.message()));
  return offer;
}

std::string FormatVersion(uint32_t code) {
  return StrCat(code / 10000, ".", code / 100 % 100, ".", code % 100);
}

absl::Status Compare(const std::vector<Offer>& offers) {
  std::map<uint32_t, std::vector<int>> versions;
  std::map<std::pair<std::string, std::string>, int> users;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    const Offer& offer = offers[rank];
    if (!offer.refusal().empty()) {
      return FailedPreconditionError(StrCat(
          "rank ", rank, " on host ", offer.host(), ": ", offer.refusal()));
    }
    versions[offer.version()].push_back(rank);
    for (const std::string& gpu : offer.gpus()) {
      // NCCL takes ranks with different NCCL_HOSTIDs to be on different hosts.
      const auto [user, added] =
          users.emplace(std::pair(offer.host_id(), gpu), rank);
      if (added) continue;
      return FailedPreconditionError(
          StrCat("ranks ", user->second, " and ", rank, " on host ",
                 offer.host(), " both use GPU ", gpu,
                 "; give each its own with CommunicatorOptions::device or "
                 "CUDA_VISIBLE_DEVICES"));
    }
  }
  if (versions.size() == 1) return absl::OkStatus();
  std::vector<std::string> parts;
  parts.reserve(versions.size());
  for (const auto& [version, ranks] : versions) {
    parts.push_back(
        StrCat(FormatVersion(version), " on ", wire::FormatRanks(ranks)));
  }
  return FailedPreconditionError(StrCat(
      "NCCL's versions differ: ", wire::FormatList(parts, parts.size(), "; "),
      "; install one everywhere, or set MUSTER_NCCL_LIBRARY"));
}

std::string DescribeNetwork(const std::vector<Offer>& offers) {
  std::map<std::string, std::vector<int>> ranks;
  for (int rank = 0; rank < std::ssize(offers); ++rank) {
    ranks[offers[rank].network()].push_back(rank);
  }
  std::vector<std::string> parts;
  parts.reserve(ranks.size());
  for (const auto& [network, some] : ranks) {
    parts.push_back(StrCat(wire::FormatRanks(some), ": ", network));
  }
  return wire::Printable(wire::FormatList(parts, parts.size(), "; "),
                         wire::kKiB);
}

absl::StatusOr<std::string> Mint(const Library& lib) {
  ncclUniqueId id;
  MUSTER_RETURN_IF_ERROR(
      lib.Check(lib.ncclGetUniqueId(&id), "ncclGetUniqueId"));
  return std::string(id.internal, sizeof(id.internal));
}

// What rank 0 answers to each offer. It mints the first id last of all, as an
// id that is never used leaks a thread.
Group::Parts Assign(const Group::Parts& encoded, const std::vector<Gpu>& gpus,
                    int ranks_per_id) {
  std::vector<Offer> offers(encoded.size());
  uint32_t size = 0;
  for (size_t rank = 0; rank < offers.size(); ++rank) {
    if (!offers[rank].ParseFromString(encoded[rank])) {
      offers[rank].set_refusal("its offer cannot be read");
    }
    size += offers[rank].gpus_size();
  }
  const absl::Status verdict = Compare(offers);
  const absl::StatusOr<std::string> id =
      verdict.ok() ? Mint(*gpus[0].lib) : verdict;
  Assignment assignment;
  if (id.ok()) {
    assignment.set_size(size);
    assignment.set_first_id(*id);
    assignment.set_id_count(gpus[0].lib->init_scalable == nullptr
                                ? 1
                                : (size + ranks_per_id - 1) / ranks_per_id);
    // Left out of large jobs, in which it would be most of the round.
    if (size <= wire::kKiB) assignment.set_network(DescribeNetwork(offers));
  } else {
    assignment.set_refusal(wire::Printable(id.status().message(), wire::kKiB));
  }
  Group::Parts answers;
  for (const Offer& offer : offers) {
    answers.push_back(assignment.SerializeAsString());
    assignment.set_first_rank(assignment.first_rank() + offer.gpus_size());
  }
  return answers;
}

// Each further id is minted by the first of the ranks that NCCL gives to it.
absl::StatusOr<std::string> ShareIds(const Setup& setup,
                                     const Bootstrap& bootstrap, int count) {
  std::string own;
  for (int i = 1; i < count; ++i) {
    const int rank =
        i * (bootstrap.size / count) + std::min(i, bootstrap.size % count);
    const int local = rank - bootstrap.first_rank;
    if (local < 0 || local >= std::ssize(bootstrap.gpus)) continue;
    const absl::StatusOr<std::string> id = Mint(*bootstrap.gpus[0].lib);
    if (!id.ok()) {
      return setup.group.state().Fail(id.status(), setup.timeout).Get();
    }
    own += *id;
  }
  return setup.group.Concatenate(own, setup.timeout);
}

}  // namespace

ncclResult_t Bootstrap::Init(size_t i, bool blocking, ncclComm_t* comm) {
  const Library& lib = *gpus[i].lib;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = blocking ? 1 : 0;
  const int rank = first_rank + static_cast<int>(i);
  if (ids.size() == 1) {
    return lib.ncclCommInitRankConfig(comm, size, ids[0], rank, &config);
  }
  return lib.init_scalable(comm, size, rank, static_cast<int>(ids.size()),
                           ids.data(), &config);
}

absl::StatusOr<Bootstrap> Prepare(
    const Setup& setup, const std::vector<std::optional<int>>& devices,
    bool blocking) {
  Bootstrap bootstrap;
  const Group group = setup.group.WithLabel("prepare NCCL");
  const Offer offer = MakeOffer(setup, devices, blocking, bootstrap.gpus);
  MUSTER_ASSIGN_OR_RETURN(
      Group::Parts parts,
      group.Gather(offer.SerializeAsString(), 0, setup.timeout));
  if (group.rank() == 0) {
    parts = Assign(parts, bootstrap.gpus, setup.ranks_per_id);
  }
  MUSTER_ASSIGN_OR_RETURN(const std::string answer,
                          group.Scatter(parts, 0, setup.timeout));
  Assignment assignment;
  if (!assignment.ParseFromString(answer) || !assignment.refusal().empty()) {
    return FailedPreconditionError(assignment.refusal());
  }
  bootstrap.first_rank = static_cast<int>(assignment.first_rank());
  bootstrap.size = static_cast<int>(assignment.size());
  bootstrap.network = StrCat("; interfaces: ", assignment.network().empty()
                                                   ? offer.network()
                                                   : assignment.network());
  std::string ids = assignment.first_id();
  if (const int count = static_cast<int>(assignment.id_count()); count > 1) {
    MUSTER_ASSIGN_OR_RETURN(const std::string rest,
                            ShareIds(setup, bootstrap, count));
    ids += rest;
  }
  bootstrap.ids.resize(assignment.id_count());
  ids.copy(reinterpret_cast<char*>(bootstrap.ids.data()),
           bootstrap.ids.size() * sizeof(ncclUniqueId));
  return bootstrap;
}

}  // namespace muster::internal
#endif  // USE_NCCL
