// `muster run`: torchrun's flags, and its own.
#ifndef MUSTER_CLI_RUN_H_
#define MUSTER_CLI_RUN_H_

#include <string>
#include <vector>

#include "CLI/CLI.hpp"
#include "agent/request.h"

namespace muster::cli {

// The flags of a coordinator's timing, which `muster serve` has too.
void AddTiming(CLI::App& app, core::Options& options);

// Both references must outlive `app`. `notes` gets the flags that have no
// effect.
CLI::App* AddRun(CLI::App& app, agent::LaunchRequest& request,
                 std::vector<std::string>& notes);

// Removes each "--flag=" from the words after `muster`, as an unset variable
// leaves it. The parser would take the next word for its value.
void DropEmptyValues(const CLI::App& run, std::vector<std::string>& words);

}  // namespace muster::cli

#endif  // MUSTER_CLI_RUN_H_
