#ifdef USE_NCCL
#include <nccl.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <cstring>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "tests/fake_gpu/mesh.h"

// Never freed, so that a use after an abort can be told.
struct ncclComm {  // NOLINT(readability-identifier-naming)
  std::shared_ptr<muster::fake::Mesh> mesh;
  bool blocking = true;
  std::mutex in_use;
  std::future<void> init;
  // What a non-blocking call has yet to put on its stream.
  std::function<void()> unlaunched;
};

namespace muster::fake {
namespace {

using Kernel = std::function<void(Mesh&)>;

struct Grouped {
  CUstream stream = nullptr;
  std::vector<Kernel> kernels;
  std::vector<Piece> pieces;
  CUcontext context = nullptr;
};
thread_local int depth = 0;
thread_local std::map<ncclComm_t, Grouped> group;

std::unique_lock<std::mutex> Use(ncclComm_t comm) {
  std::unique_lock lock(comm->in_use, std::try_to_lock);
  Require(lock.owns_lock(), "one thread at a time may use a handle");
  Require(comm->mesh != nullptr,
          "a handle is dead after an abort or a destroy");
  return lock;
}

void HangIfAsked(const std::string& call, const Mesh* until_aborted) {
  if (Setting("FAKE_NCCL_HANG") != call) return;
  std::fprintf(stderr, "fake NCCL hangs in %s\n", call.c_str());
  while (until_aborted == nullptr || !until_aborted->aborted()) {
    poll(nullptr, 0, 5);
  }
}

size_t Width(ncclDataType_t type) {
  constexpr size_t kWidths[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  Require(type <= ncclBfloat16, "the type must be one of NCCL's");
  return kWidths[type];
}

struct BFloat {
  uint16_t bits = 0;
  explicit BFloat(float value) : bits(std::bit_cast<uint32_t>(value) >> 16) {}
  explicit operator float() const {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
};

// `parts` has `size` parts of `stride` elements; reduces `count` of each.
template <typename T, typename Wide = T>
void Fold(const char* parts, size_t stride, size_t count, int size,
          ncclRedOp_t op, void* output) {
  const T* values = reinterpret_cast<const T*>(parts);
  for (size_t i = 0; i < count; ++i) {
    Wide result = static_cast<Wide>(values[i]);
    for (int rank = 1; rank < size; ++rank) {
      const Wide next = static_cast<Wide>(values[rank * stride + i]);
      result = op == ncclProd  ? result * next
               : op == ncclMin ? std::min(result, next)
               : op == ncclMax ? std::max(result, next)
                               : result + next;
    }
    static_cast<T*>(output)[i] =
        static_cast<T>(op == ncclAvg ? result / size : result);
  }
}

std::vector<char> Collect(Mesh& mesh, const void* input, size_t bytes) {
  std::vector<char> all(bytes * mesh.size(), '\x5a');
  char* own = all.data() + bytes * mesh.rank();
  if (input != nullptr) std::memcpy(own, input, bytes);
  std::vector<Piece> pieces;
  for (int peer = 0; peer < mesh.size(); ++peer) {
    if (peer == mesh.rank()) continue;
    pieces.push_back({peer, true, own, bytes});
    pieces.push_back({peer, false, all.data() + bytes * peer, bytes});
  }
  mesh.Move(pieces);
  return all;
}

ncclResult_t Add(ncclComm_t comm, CUstream stream, Kernel kernel,
                 Piece piece = {}) {
  Require(HasCurrentGpu(), "a call needs a current GPU");
  ncclGroupStart();
  Grouped& grouped = group[comm];
  grouped.stream = stream;
  cuCtxGetCurrent(&grouped.context);
  if (kernel) grouped.kernels.push_back(std::move(kernel));
  grouped.pieces.push_back(piece);
  return ncclGroupEnd();
}

void RequireApartOrAt(const void* part, size_t part_bytes, const void* whole,
                      size_t whole_bytes, size_t offset) {
  const char* a = static_cast<const char*>(part);
  const char* b = static_cast<const char*>(whole);
  Require(a == b + offset || a + part_bytes <= b || b + whole_bytes <= a,
          "buffers may overlap only in NCCL's in-place layout");
}

// Reduces `count` elements from `first` on, of inputs that have `total`.
ncclResult_t Reduce(const void* input, void* output, size_t total, size_t first,
                    size_t count, ncclDataType_t type, ncclRedOp_t op,
                    ncclComm_t comm, CUstream stream) {
  const size_t width = Width(type);
  RequireApartOrAt(output, count * width, input, total * width, first * width);
  return Add(comm, stream, [=](Mesh& mesh) {
    constexpr decltype(&Fold<float>) kFolds[] = {
        Fold<int8_t>,          Fold<uint8_t>, Fold<int32_t>,
        Fold<uint32_t>,        Fold<int64_t>, Fold<uint64_t>,
        Fold<_Float16, float>, Fold<float>,   Fold<double>,
        Fold<BFloat, float>};
    const std::vector<char> all = Collect(mesh, input, total * width);
    kFolds[type](all.data() + first * width, total, count, mesh.size(), op,
                 output);
  });
}

}  // namespace

extern "C" {
// NOLINTBEGIN(readability-identifier-naming)

// For a test: FakeAwaitBlockedSend returns once a send has had to wait since
// FakeForgetBlockedSends.
void FakeForgetBlockedSends() { a_send_blocked = false; }
void FakeAwaitBlockedSend() { a_send_blocked.wait(false); }

ncclResult_t ncclGetVersion(int* version) {
  *version = std::stoi(Setting("FAKE_NCCL_VERSION", "22809"));
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t) { return "fake error"; }
const char* ncclGetLastError(ncclComm_t) { return ""; }

// A folder's name, after a NUL, which real ids have too.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  *id = {};
  std::strcpy(id->internal + 1, "/tmp/fake-nccl-XXXXXX");
  return mkdtemp(id->internal + 1) != nullptr ? ncclSuccess : ncclSystemError;
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* handle, int size, int rank,
                                      int id_count, ncclUniqueId* ids,
                                      ncclConfig_t* config) {
  Require(HasCurrentGpu(), "init needs a current GPU");
  std::string all;
  for (int i = 0; i < id_count; ++i) {
    const std::string folder = ids[i].internal + 1;
    Require(access(folder.c_str(), F_OK) == 0 && !all.contains(folder),
            "ids must be real and distinct");
    all += folder + " ";
  }
  if (!Setting("FAKE_NCCL_TRACE").empty()) {
    std::fprintf(stderr, "fake NCCL init with %d ids: %s\n", id_count,
                 all.c_str());
  }
  ncclComm_t comm = *handle = new ncclComm;
  comm->mesh = std::make_shared<Mesh>(rank, size);
  comm->blocking = config->blocking != 0;
  comm->init = std::async(
      std::launch::async,
      [mesh = comm->mesh, folder = std::string(ids[0].internal + 1)] {
        HangIfAsked("init", mesh.get());
        mesh->Connect(folder);
      });
  if (!comm->blocking) return ncclInProgress;
  comm->init.get();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id,
                                    int rank, ncclConfig_t* config) {
  return ncclCommInitRankScalable(comm, size, rank, 1, &id, config);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const auto lock = Use(comm);
  *state =
      comm->init.valid() || comm->unlaunched ? ncclInProgress : ncclSuccess;
  if (comm->init.valid() && comm->init.wait_for(std::chrono::seconds(0)) ==
                                std::future_status::ready) {
    comm->init.get();
  }
  if (comm->unlaunched) std::exchange(comm->unlaunched, nullptr)();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const auto lock = Use(comm);
  comm->unlaunched = [] {};
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  const auto lock = Use(comm);
  Require(!comm->init.valid() && !comm->unlaunched,
          "a destroy needs an idle handle");
  comm->mesh = nullptr;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const auto lock = Use(comm);
  std::exchange(comm->mesh, nullptr)->Abort();
  comm->init = {};
  comm->unlaunched = nullptr;
  HangIfAsked("abort", nullptr);
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--depth > 0) return ncclSuccess;
  ncclResult_t result = ncclSuccess;
  for (auto& [comm, grouped] : std::exchange(group, {})) {
    const auto lock = Use(comm);
    Require(!comm->init.valid() && !comm->unlaunched,
            "the last call must have settled");
    comm->unlaunched = [mesh = comm->mesh, grouped = std::move(grouped)] {
      cuCtxPushCurrent(grouped.context);
      Enqueue(grouped.stream, [=] {
        for (const Kernel& kernel : grouped.kernels) kernel(*mesh);
        mesh->Move(grouped.pieces);
      });
      cuCtxPopCurrent(nullptr);
    };
    if (comm->blocking) std::exchange(comm->unlaunched, nullptr)();
    if (!comm->blocking) result = ncclInProgress;
  }
  return result;
}

ncclResult_t ncclAllReduce(const void* input, void* output, size_t count,
                           ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return Reduce(input, output, count, 0, count, type, op, comm, stream);
}

ncclResult_t ncclReduce(const void* input, void* output, size_t count,
                        ncclDataType_t type, ncclRedOp_t op, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return Reduce(input, output, count, 0, comm->mesh->rank() == root ? count : 0,
                type, op, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* input, void* output, size_t count,
                               ncclDataType_t type, ncclRedOp_t op,
                               ncclComm_t comm, cudaStream_t stream) {
  return Reduce(input, output, count * comm->mesh->size(),
                count * comm->mesh->rank(), count, type, op, comm, stream);
}

ncclResult_t ncclBroadcast(const void* input, void* output, size_t count,
                           ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return Add(comm, stream, [=, bytes = count * Width(type)](Mesh& mesh) {
    const std::vector<char> all =
        Collect(mesh, mesh.rank() == root ? input : nullptr, bytes);
    std::memcpy(output, all.data() + root * bytes, bytes);
  });
}

ncclResult_t ncclAllGather(const void* input, void* output, size_t count,
                           ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  const size_t bytes = count * Width(type);
  RequireApartOrAt(input, bytes, output, bytes * comm->mesh->size(),
                   bytes * comm->mesh->rank());
  return Add(comm, stream, [=](Mesh& mesh) {
    std::ranges::copy(Collect(mesh, input, bytes), static_cast<char*>(output));
  });
}

ncclResult_t ncclSend(const void* data, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  return Add(comm, stream, nullptr,
             {peer, true, static_cast<char*>(const_cast<void*>(data)),
              count * Width(type)});
}

ncclResult_t ncclRecv(void* data, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return Add(comm, stream, nullptr,
             {peer, false, static_cast<char*>(data), count * Width(type)});
}

// NOLINTEND(readability-identifier-naming)
}  // extern "C"

}  // namespace muster::fake
#endif  // USE_NCCL
