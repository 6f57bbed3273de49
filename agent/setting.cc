#include "agent/setting.h"

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "agent/process.h"
#include "google/protobuf/struct.pb.h"
#include "google/protobuf/util/json_util.h"
#include "wire/environment.h"
#include "wire/error.h"
#include "wire/limits.h"
#include "wire/text.h"

namespace muster::agent {
namespace {

using absl::StrCat;

absl::Status CreateFolders(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  return absl::ErrnoToStatus(error.value(),
                             "cannot create " + wire::Quote(path));
}

bool Has(const Streams& streams, int index, int fd) {
  auto it = streams.find(streams.contains(index) ? index : -1);
  return it != streams.end() && (it->second & fd) != 0;
}

Route MakeRoute(const LogOptions& logs, const std::string& attempt_folder,
                const std::string& prefix, int index, int fd) {
  const char* name = fd == 1 ? "stdout.log" : "stderr.log";
  const bool tee = Has(logs.tee, index, fd);
  const bool saved = tee || Has(logs.redirects, index, fd);
  Route route{.fd = fd,
              .shown = (tee || !saved) && (logs.shown_ranks.empty() ||
                                           logs.shown_ranks.contains(index))};
  if (tee) route.prefix = prefix;
  if (saved) route.file = StrCat(attempt_folder, "/", index, "/", name);
  if (auto it = logs.filters.find(fd);
      it != logs.filters.end() && route.shown) {
    route.filters = it->second;
    route.filtered_file = StrCat(attempt_folder, "/filtered_", name);
  }
  return route;
}

std::string ReadTraceback(const std::string& path) {
  google::protobuf::Value value;
  const std::string text =
      (std::stringstream() << std::ifstream(path).rdbuf()).str();
  if (!google::protobuf::util::JsonStringToMessage(text, &value).ok()) {
    return "";
  }
  google::protobuf::Value* at = &value;
  for (const char* key : {"message", "extraInfo", "py_callstack"}) {
    at = &(*at->mutable_struct_value()->mutable_fields())[key];
  }
  return at->string_value();
}

}  // namespace

absl::StatusOr<Setting> MakeSetting(const LaunchOptions& options,
                                    const Roster& roster,
                                    const std::string& folder, int index,
                                    int replacements) {
  const std::string restarts = StrCat(roster.restarts + replacements);
  const std::string attempt_folder = StrCat(folder, "/attempt_", restarts);
  MUSTER_RETURN_IF_ERROR(CreateFolders(StrCat(attempt_folder, "/", index)));
  const std::string rank = StrCat(roster.first_rank + index);
  const std::string local_rank = StrCat(options.first_local_rank + index);
  const std::string size = StrCat(roster.processes - options.spares);
  const std::string prefix = absl::StrReplaceAll(
      options.logs.prefix, {{"${role_name}", options.role},
                            {"${local_rank}", local_rank},
                            {"${rank}", rank},
                            {"${hostname}", wire::HostName()}});
  Setting setting{
      .output = MakeRoute(options.logs, attempt_folder, prefix, index, 1),
      .error = MakeRoute(options.logs, attempt_folder, prefix, index, 2),
      .error_file = StrCat(attempt_folder, "/", index, "/error.json"),
  };
  std::error_code ignored;
  std::filesystem::remove(setting.error_file, ignored);
  setting.variables = {
      {"RANK", rank},
      {"WORLD_SIZE", size},
      {"LOCAL_RANK", options.visible_devices.empty() ? local_rank : "0"},
      {"LOCAL_WORLD_SIZE",
       StrCat(std::max(options.processes, options.local_size))},
      {"GROUP_RANK", StrCat(roster.host_rank)},
      {"GROUP_WORLD_SIZE", StrCat(roster.host_count)},
      {"ROLE_NAME", options.role},
      {"ROLE_RANK", rank},
      {"ROLE_WORLD_SIZE", size},
      {"MASTER_ADDR", roster.store.host},
      {"MASTER_PORT", StrCat(roster.store.port)},
      {"TORCHELASTIC_RUN_ID", options.run_id},
      {"TORCHELASTIC_RESTART_COUNT", restarts},
      {"TORCHELASTIC_MAX_RESTARTS", StrCat(options.max_restarts)},
      {"TORCHELASTIC_ERROR_FILE", setting.error_file},
      {"TORCHELASTIC_USE_AGENT_STORE", "True"},
      {"TORCHELASTIC_SIGNALS_TO_HANDLE",
       absl::StrJoin(
           options.stop_signals, ",",
           [](std::string* out, int number) { *out += SignalName(number); })},
      {"MUSTER_JOB", options.job},
      {"MUSTER_RESTART_COUNT", restarts},
      {"MUSTER_LOCAL_ADDRESS", roster.address},
      // Those who come later take whichever rank is vacant.
      {"MUSTER_RANK",
       roster.fresh && replacements == 0 && options.spares == 0 ? rank : ""},
  };
  for (const char* name :
       {"TORCH_NCCL_ASYNC_ERROR_HANDLING", "OMP_NUM_THREADS"}) {
    const bool wanted = name[0] == 'T' || options.processes > 1;
    if (wanted && wire::GetEnv(name).empty()) setting.variables[name] = "1";
  }
  if (!options.visible_devices.empty()) {
    setting.variables["CUDA_VISIBLE_DEVICES"] = options.visible_devices[index];
  }
  return setting;
}

bool KeepsLogs(const LogOptions& options) {
  const auto any = [](const Streams& streams) {
    return std::ranges::any_of(
        streams, [](const auto& entry) { return entry.second != 0; });
  };
  return !options.folder.empty() || any(options.redirects) ||
         any(options.tee) || !options.filters.empty();
}

absl::StatusOr<std::string> MakeLogFolder(const LaunchOptions& options) {
  std::string parent = options.logs.folder;
  if (parent.empty()) parent = wire::GetEnv("TMPDIR");
  if (parent.empty()) parent = "/tmp";
  MUSTER_RETURN_IF_ERROR(CreateFolders(parent));
  std::string path =
      std::filesystem::absolute(parent) /
      (absl::StrReplaceAll(options.run_id, {{"/", "_"}}) + "_XXXXXX");
  if (mkdtemp(path.data()) != nullptr) return path;
  return absl::ErrnoToStatus(
      errno, "cannot create a folder in " + wire::Quote(parent));
}

std::string LastWords(const std::string& error_file, const std::string& tail) {
  constexpr int kTailLines = 10;
  constexpr int kTracebackLines = 60;
  const std::string traceback = ReadTraceback(error_file);
  const std::vector<std::string_view> lines =
      absl::StrSplit(traceback.empty() ? tail : traceback,
                     absl::ByAnyChar("\r\n"), absl::SkipWhitespace());
  const int most = traceback.empty() ? kTailLines : kTracebackLines;
  std::string words;
  for (auto it = lines.end() - std::min<int64_t>(most, std::ssize(lines));
       it != lines.end(); ++it) {
    absl::StrAppend(&words, "\n    ", wire::Printable(*it, wire::kKiB));
  }
  return words;
}

}  // namespace muster::agent
