// What the process knows of its surroundings. Thread-safe, as long as nobody
// changes the environment meanwhile.
#ifndef MUSTER_WIRE_ENVIRONMENT_H_
#define MUSTER_WIRE_ENVIRONMENT_H_

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <string>

#include "absl/strings/ascii.h"

namespace muster::wire {

// Without space around it. Empty if the variable is not set.
inline std::string GetEnv(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value == nullptr ? "" : std::string(absl::StripAsciiWhitespace(value));
}

// MUSTER_HOST, or else the system's name in full.
inline std::string HostName() {
  if (std::string name = GetEnv("MUSTER_HOST"); !name.empty()) return name;
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

}  // namespace muster::wire

#endif  // MUSTER_WIRE_ENVIRONMENT_H_
