#include "comm/rendezvous.h"

#include "absl/strings/str_cat.h"
#include "client/group_state.h"
#include "client/route.h"
#include "wire/endpoint.h"
#include "wire/environment.h"
#include "wire/error.h"

namespace muster::internal {

using absl::StrCat;

absl::StatusOr<std::vector<std::string>> GroupRendezvous::Trade(
    const std::vector<std::string>& parts) {
  const Store store = group_.store()
                          .WithPrefix(StrCat("trade/", trades_++, "/"))
                          .WithTimeout(timeout_);
  Store::Entries given;
  Store::Keys wanted;
  for (int peer = 0; peer < size(); ++peer) {
    given.emplace_back(StrCat(peer, "/from rank ", rank()), parts.at(peer));
    wanted.push_back(StrCat(rank(), "/from rank ", peer));
  }
  const auto set = store.MultiSetAsync(given);
  auto got = store.MultiGetAsync(wanted);
  MUSTER_RETURN_IF_ERROR(set.Get());
  absl::StatusOr<Store::Values> values = std::move(got).Get();
  store.DeletePrefixAsync(StrCat(rank(), "/"));
  return values;
}

absl::StatusOr<std::string> GroupRendezvous::LocalAddress() {
  Member& member = *group_.state().member();
  if (member.placement().host_count == 1) return "127.0.0.1";
  MUSTER_ASSIGN_OR_RETURN(const auto endpoints,
                          wire::ParseEndpoints(member.options().coordinator));
  // Behind a launcher, only that knows the way to the coordinator.
  return ChooseAddress(group_,
                       endpoints[0].is_unix()
                           ? wire::GetEnv("MUSTER_LOCAL_ADDRESS")
                           : AddressTowards(endpoints[0]),
                       timeout_);
}

}  // namespace muster::internal
