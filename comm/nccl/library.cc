#ifdef USE_NCCL
#include "comm/nccl/library.h"

#include <dlfcn.h>

#include <string>

#include "absl/base/no_destructor.h"
#include "absl/strings/str_cat.h"
#include "wire/environment.h"
#include "wire/error.h"

namespace muster::internal {
namespace {

using absl::StrCat;

absl::StatusOr<void*> Open(const char* what, const char* variable,
                           const char* usual) {
  const std::string given = wire::GetEnv(variable);
  if (void* handle = dlopen(given.empty() ? usual : given.c_str(), RTLD_NOW)) {
    return handle;
  }
  return absl::FailedPreconditionError(StrCat(what, " cannot be loaded (",
                                              dlerror(), "); set ", variable,
                                              " to its path"));
}

// A communicator works only with the copy of NCCL that made it.
absl::StatusOr<void*> OpenNccl() {
  if (dlsym(RTLD_DEFAULT, "ncclGetVersion") != nullptr) return RTLD_DEFAULT;
  if (void* loaded = dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD)) {
    return loaded;
  }
  return Open("NCCL", "MUSTER_NCCL_LIBRARY", "libnccl.so.2");
}

template <typename Pointer>
absl::Status Find(void* handle, const char* name, Pointer& pointer) {
  pointer = reinterpret_cast<Pointer>(dlsym(handle, name));
  if (pointer != nullptr) return absl::OkStatus();
  return absl::FailedPreconditionError(
      StrCat(name,
             " is missing; muster needs NCCL 2.14 and a driver for CUDA 11.4, "
             "or later"));
}

absl::StatusOr<Library> Load() {
  Library lib;
#define MUSTER_QUOTE(name) #name
#define MUSTER_FIND(name) \
  MUSTER_RETURN_IF_ERROR(Find(handle, MUSTER_QUOTE(name), lib.name));
  MUSTER_ASSIGN_OR_RETURN(
      void* handle,
      Open("the CUDA driver", "MUSTER_CUDA_LIBRARY", "libcuda.so.1"));
  MUSTER_CUDA_FUNCTIONS(MUSTER_FIND)
  if (absl::Status error = lib.Check(lib.cuInit(0), "cuInit"); !error.ok()) {
    return absl::FailedPreconditionError(error.message());
  }
  MUSTER_ASSIGN_OR_RETURN(handle, OpenNccl());
  MUSTER_NCCL_FUNCTIONS(MUSTER_FIND)
#undef MUSTER_FIND
#undef MUSTER_QUOTE
  Find(handle, "ncclCommInitRankScalable", lib.init_scalable).IgnoreError();
  lib.ncclGetVersion(&lib.version);
  return lib;
}

}  // namespace

absl::Status Library::Check(ncclResult_t result, std::string_view what) const {
  if (result == ncclSuccess || result == ncclInProgress) {
    return absl::OkStatus();
  }
  const bool remote = result == ncclRemoteError || result == ncclSystemError;
  return {remote ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal,
          StrCat(what, " failed in NCCL: ", ncclGetErrorString(result), ": ",
                 ncclGetLastError(nullptr))};
}

absl::Status Library::Check(CUresult result, std::string_view what) const {
  if (result == CUDA_SUCCESS) return absl::OkStatus();
  const char* text = nullptr;
  cuGetErrorString(result, &text);
  return absl::InternalError(StrCat(
      what, " failed in CUDA: ", text == nullptr ? "unknown error" : text));
}

absl::StatusOr<const Library*> LoadLibrary() {
  static const absl::NoDestructor<absl::StatusOr<Library>> kLibrary(Load());
  if (!kLibrary->ok()) return kLibrary->status();
  return &**kLibrary;
}

}  // namespace muster::internal
#endif  // USE_NCCL
