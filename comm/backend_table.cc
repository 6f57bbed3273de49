// The table of backend.h.
#include <dlfcn.h>

#include <map>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "comm/builtin/builtin.h"
#include "comm/left_right.h"
#include "comm/plugin.h"
#include "muster/backend.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster {
namespace {

using absl::StrCat;
using Table = std::map<std::string, BackendFactory, std::less<>>;

absl::StatusOr<std::unique_ptr<Backend>> FromPlugin(std::string_view name,
                                                    std::string_view remedy) {
  const std::string file = StrCat("libmuster_", name, ".so");
  // Open MPI's own plugins look for its symbols in the global scope.
  void* plugin = dlopen(file.c_str(),
                        RTLD_NOW | (name == "mpi" ? RTLD_GLOBAL : RTLD_LOCAL));
  if (plugin == nullptr) {
    return absl::NotFoundError(
        StrCat("the ", name, " backend cannot be loaded: ", dlerror()));
  }
  void* make = dlsym(plugin, "MusterNewBackend");
  if (make == nullptr) {
    return absl::NotFoundError(StrCat("muster was built without the ", name,
                                      " backend; ", remedy,
                                      ", and build again with MUSTER_USE_",
                                      absl::AsciiStrToUpper(name), "=1"));
  }
  return std::unique_ptr<Backend>(
      reinterpret_cast<decltype(&MusterNewBackend)>(make)());
}

internal::LeftRight<Table>& TheTable() {
  static absl::NoDestructor<internal::LeftRight<Table>> table(Table{
      {"builtin", internal::NewBuiltinBackend},
      {"gloo",
       [] {
         return FromPlugin("gloo", "install libgloo-dev or set GLOO_HOME");
       }},
      {"mpi", [] { return FromPlugin("mpi", "set MPI_HOME if need be"); }},
  });
  return *table;
}

}  // namespace

absl::Status RegisterBackend(std::string_view name, BackendFactory factory) {
  MUSTER_RETURN_IF_ERROR(wire::CheckName("the backend's name", name));
  if (!factory) return wire::Invalid("the backend's factory is empty");
  if (name != "nccl" && TheTable().Write([&](Table& table) {
        return table.emplace(name, factory).second;
      })) {
    return absl::OkStatus();
  }
  return absl::AlreadyExistsError(
      StrCat("there is already a backend named ", wire::Quote(name)));
}

absl::Status RemoveBackend(std::string_view name) {
  if (TheTable().Write(
          [&](Table& table) { return table.erase(std::string(name)); }) > 0) {
    return absl::OkStatus();
  }
  return absl::NotFoundError(
      StrCat("the table has no backend named ", wire::Quote(name)));
}

absl::StatusOr<BackendFactory> FindBackend(std::string_view name) {
  return TheTable().Read(
      [name](const Table& table) -> absl::StatusOr<BackendFactory> {
        if (auto it = table.find(name); it != table.end()) return it->second;
        std::string names;
        for (const auto& entry : table) {
          absl::StrAppend(&names, entry.first, ", ");
        }
        return absl::NotFoundError(StrCat("there is no backend named ",
                                          wire::Quote(name), "; use one of ",
                                          names, "nccl"));
      });
}

}  // namespace muster
