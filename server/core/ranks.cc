#include "server/core/ranks.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"

namespace muster::core {
namespace {

// Removes the leading digits of `text`, and returns them without their zeros.
std::string_view TakeNumber(std::string_view& text) {
  std::string_view digits =
      text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

std::vector<int> Choose(const std::vector<Candidate>& candidates, int size) {
  std::vector<int> chosen(candidates.size());
  std::iota(chosen.begin(), chosen.end(), 0);
  if (std::ssize(chosen) == size) return chosen;

  struct Host {
    int members = 0;
    int first = 0;
  };
  absl::flat_hash_map<std::string_view, Host> hosts;
  for (const int i : chosen) {
    ++hosts.try_emplace(candidates[i].host, Host{0, i}).first->second.members;
  }
  std::ranges::sort(chosen, {}, [&](int i) {
    const Candidate& candidate = candidates[i];
    const Host& host = hosts.at(candidate.host);
    return std::tuple(candidate.former_rank < 0, -host.members,
                      candidate.former_rank, host.first, i);
  });
  chosen.resize(size);
  return chosen;
}

}  // namespace

bool NaturalLess(std::string_view a, std::string_view b) {
  std::string_view x = a;
  std::string_view y = b;
  while (!x.empty() && !y.empty()) {
    if (absl::ascii_isdigit(x[0]) && absl::ascii_isdigit(y[0])) {
      const std::string_view m = TakeNumber(x);
      const std::string_view n = TakeNumber(y);
      if (m != n) return std::pair(m.size(), m) < std::pair(n.size(), n);
    } else if (x[0] != y[0]) {
      return x[0] < y[0];
    } else {
      x.remove_prefix(1);
      y.remove_prefix(1);
    }
  }
  return x.empty() && y.empty() ? a < b : x.empty();
}

std::vector<int> AssignRanks(
    const std::vector<Candidate>& candidates, int size,
    const std::vector<std::string_view>& former_hosts) {
  std::vector<int> rest = Choose(candidates, size);
  std::ranges::sort(rest, [&](int i, int j) {
    const Candidate& a = candidates[i];
    const Candidate& b = candidates[j];
    if (a.host != b.host) return NaturalLess(a.host, b.host);
    return std::tie(a.local_hint, a.pid, i) < std::tie(b.local_hint, b.pid, j);
  });

  std::vector<int> at_rank(size, -1);
  // Offers each member that has no rank yet the one that `wanted` returns.
  const auto place = [&](auto wanted) {
    std::erase_if(rest, [&](int i) {
      const int rank = wanted(candidates[i]);
      if (rank < 0 || rank >= size || at_rank[rank] >= 0) return false;
      at_rank[rank] = i;
      return true;
    });
  };
  place([](const Candidate& c) { return c.former_rank; });
  place([](const Candidate& c) { return c.stated_rank; });

  absl::flat_hash_map<std::string_view, std::vector<int>> vacated;
  for (int rank = std::min<int>(size, std::ssize(former_hosts)) - 1; rank >= 0;
       --rank) {
    if (at_rank[rank] < 0) vacated[former_hosts[rank]].push_back(rank);
  }
  place([&](const Candidate& c) {
    auto it = vacated.find(c.host);
    if (it == vacated.end() || it->second.empty()) return -1;
    const int rank = it->second.back();
    it->second.pop_back();
    return rank;
  });

  int next = 0;
  place([&](const Candidate&) {
    while (at_rank[next] >= 0) ++next;
    return next;
  });
  return at_rank;
}

}  // namespace muster::core
