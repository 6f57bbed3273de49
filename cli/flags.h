// Flags that both commands have.
#ifndef MUSTER_CLI_FLAGS_H_
#define MUSTER_CLI_FLAGS_H_

#include <optional>
#include <string>

#include "CLI/CLI.hpp"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "wire/text.h"
#include "wire/version.h"

namespace muster::cli {

// Takes "1.5s", "200ms", "10m", or a number of seconds. `target` must outlive
// `app`, as in all of these.
inline CLI::Option* AddDuration(CLI::App& app, const std::string& name,
                                absl::Duration& target,
                                const std::string& help) {
  const auto parse = [&target, name](const std::string& text) {
    if ((!absl::ParseDuration(text, &target) &&
         !absl::ParseDuration(text + "s", &target)) ||
        target < absl::ZeroDuration() || target > absl::Hours(1000)) {
      throw CLI::ValidationError(
          name, wire::Quote(text) + " is not a duration such as 30s or 500ms");
    }
  };
  return app.add_option_function<std::string>(name, parse, help)
      ->type_name("DURATION")
      ->default_str(absl::FormatDuration(target));
}

inline void AddSecurity(CLI::App& app, std::string& credential,
                        std::optional<bool>& insecure) {
  CLI::Option* file = app.add_option(
      "--credential", credential,
      "Else MUSTER_CREDENTIAL, or ~/.config/muster/credential.pem");
  file->type_name("FILE");
  app.add_flag_callback(
         "--insecure", [&insecure] { insecure = true; },
         "No TLS and no identity; both ends must say so")
      ->excludes(file);
}

inline void AddCoordinator(CLI::App& app, std::string& coordinator) {
  app.add_option("--coordinator", coordinator, "Else MUSTER_COORDINATOR")
      ->type_name("HOST:PORT");
}

// Gives the command an example in its help, and --version.
inline CLI::App& Describe(CLI::App& app, const std::string& example) {
  app.set_version_flag("--version", absl::StrCat("muster ", wire::kVersion));
  app.footer(absl::StrCat("Example:\n  ", example));
  app.get_formatter()->enable_footer_formatting(false);
  return app;
}

// Reports an error, and returns the exit status.
inline int Exit(const absl::Status& status) {
  if (!status.ok()) wire::Log(status.message());
  return status.ok() ? 0 : 1;
}

}  // namespace muster::cli

#endif  // MUSTER_CLI_FLAGS_H_
