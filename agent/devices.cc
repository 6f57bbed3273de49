#include "agent/devices.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "wire/environment.h"
#include "wire/error.h"

namespace muster::agent {
namespace {

using absl::StrCat;
using Cpus = std::vector<int>;
using BusId = std::array<char, 32>;

template <typename... Arguments>
bool CallCuda(void* library, const char* name, Arguments... arguments) {
  void* function = library == nullptr ? nullptr : dlsym(library, name);
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

void WriteGpus(int fd) {
  const std::string path = wire::GetEnv("MUSTER_CUDA_LIBRARY");
  void* cuda = dlopen(path.empty() ? "libcuda.so.1" : path.c_str(), RTLD_NOW);
  int count = 0;
  if (!CallCuda(cuda, "cuInit", 0U) ||
      !CallCuda(cuda, "cuDeviceGetCount", &count)) {
    return;
  }
  for (int index = 0; index < count; ++index) {
    BusId id{};
    CallCuda(cuda, "cuDeviceGetPCIBusId", id.data(),
             static_cast<int>(id.size()) - 1, index);
    if (write(fd, id.data(), id.size()) < 0) return;
  }
}

// Reads a list such as "0-3,8", and keeps what is in `allowed`.
Cpus ReadCpus(const std::string& path, const Cpus& allowed) {
  std::string text;
  std::getline(std::ifstream(path), text);
  Cpus cpus;
  for (const std::string_view range : absl::StrSplit(text, ',')) {
    const std::vector<std::string_view> ends = absl::StrSplit(range, '-');
    int first = 0;
    int last = 0;
    if (!absl::SimpleAtoi(ends.front(), &first) ||
        !absl::SimpleAtoi(ends.back(), &last)) {
      continue;
    }
    std::ranges::copy_if(allowed, std::back_inserter(cpus),
                         [&](int cpu) { return cpu >= first && cpu <= last; });
  }
  return cpus;
}

}  // namespace

std::vector<std::string> ListGpus() {
  std::vector<std::string> gpus;
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0) return gpus;
  const pid_t child = fork();
  if (child == 0) {
    WriteGpus(ends[1]);
    _exit(0);
  }
  close(ends[1]);
  for (BusId id{}; read(ends[0], id.data(), id.size()) > 0;) {
    gpus.push_back(absl::AsciiStrToLower(id.data()));
  }
  close(ends[0]);
  if (child > 0) waitpid(child, nullptr, 0);
  return gpus;
}

std::vector<int> AllowedCpus() {
  cpu_set_t set{};
  sched_getaffinity(0, sizeof(set), &set);
  Cpus cpus;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
  }
  return cpus;
}

absl::StatusOr<std::vector<Cpus>> CpusNear(const std::vector<std::string>& gpus,
                                           std::string_view mode,
                                           const Cpus& allowed,
                                           const std::string& sys) {
  std::vector<Cpus> nodes;
  nodes.reserve(gpus.size());
  for (const std::string& gpu : gpus) {
    nodes.push_back(ReadCpus(
        StrCat(sys, "/bus/pci/devices/", gpu, "/local_cpulist"), allowed));
  }
  if (mode == "node" && std::ranges::none_of(nodes, &Cpus::empty)) return nodes;
  const char* file = mode == "socket"      ? "topology/core_siblings_list"
                     : mode == "exclusive" ? "topology/thread_siblings_list"
                                           : "cache/index3/shared_cpu_list";
  std::vector<Cpus> chosen;
  for (auto node = nodes.begin(); node != nodes.end(); ++node) {
    // Sockets, cores or caches.
    std::set<Cpus> distinct;
    for (const int cpu : *node) {
      distinct.insert(
          ReadCpus(StrCat(sys, "/devices/system/cpu/cpu", cpu, "/", file),
                   mode == "socket" ? allowed : *node));
    }
    const std::vector<Cpus> units(distinct.begin(), distinct.end());
    const int64_t place = std::count(nodes.begin(), node, *node);
    const int64_t sharers = std::ranges::count(nodes, *node);
    Cpus& cpus = chosen.emplace_back();
    for (int64_t i = 0, count = std::ssize(units); i < count; ++i) {
      if (mode == "socket" ||
          (mode == "exclusive" ? i * sharers / count == place
                               : i == place % count)) {
        cpus.insert(cpus.end(), units[i].begin(), units[i].end());
      }
    }
    if (cpus.empty()) {
      return wire::Invalid("--numa-binding=", mode,
                           " leaves no processor for GPU ",
                           node - nodes.begin());
    }
  }
  return chosen;
}

}  // namespace muster::agent
