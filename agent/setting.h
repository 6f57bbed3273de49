// What a worker finds around it: its variables, its log files, and afterwards
// what it has left in them.
#ifndef MUSTER_AGENT_SETTING_H_
#define MUSTER_AGENT_SETTING_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "agent/options.h"
#include "agent/output.h"
#include "agent/roster.h"

namespace muster::agent {

// One run of one slot.
struct Setting {
  std::map<std::string, std::string> variables;
  Route output;
  Route error;
  std::string error_file;
};

// Creates the worker's folder below `folder`, laid out as torchrun's.
// `replacements` counts the slot's restarts since the roster's.
absl::StatusOr<Setting> MakeSetting(const LaunchOptions& options,
                                    const Roster& roster,
                                    const std::string& folder, int index,
                                    int replacements);

// Creates a folder for this launcher's logs. It is temporary unless any log is
// asked for.
absl::StatusOr<std::string> MakeLogFolder(const LaunchOptions& options);
bool KeepsLogs(const LogOptions& options);

// The traceback that PyTorch's @record has written to `error_file`, or else the
// last lines of `tail`: printable, indented, and each after a line break.
std::string LastWords(const std::string& error_file, const std::string& tail);

}  // namespace muster::agent

#endif  // MUSTER_AGENT_SETTING_H_
