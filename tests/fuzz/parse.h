#ifndef MUSTER_TESTS_FUZZ_PARSE_H_
#define MUSTER_TESTS_FUZZ_PARSE_H_

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "tcpstore/parser.h"

namespace muster::fuzz {

// Parses a TCPStore client's bytes whole and a few at a time, and dies unless
// both give the same. Returns the number of requests.
inline int Parse(std::string_view input) {
  const auto in_pieces = [input](size_t size) {
    std::pair<std::vector<tcpstore::Request>, absl::Status> parsed;
    tcpstore::Parser parser;
    std::string buffer;
    for (size_t at = 0; at < input.size() && parsed.second.ok(); at += size) {
      buffer += input.substr(at, size);
      std::string_view rest = buffer;
      auto next = parser.Next(rest);
      for (; next.ok() && next->has_value(); next = parser.Next(rest)) {
        parsed.first.push_back(**next);
      }
      parsed.second = next.status();
      buffer.erase(0, buffer.size() - rest.size());
    }
    return parsed;
  };
  const auto whole = in_pieces(input.size());
  CHECK(whole == in_pieces(3));
  return static_cast<int>(whole.first.size());
}

}  // namespace muster::fuzz

#endif  // MUSTER_TESTS_FUZZ_PARSE_H_
