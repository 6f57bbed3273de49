#ifndef MUSTER_SERVER_JOURNAL_ETCD_H_
#define MUSTER_SERVER_JOURNAL_ETCD_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "server/journal/etcd_client.h"
#include "server/journal/storage.h"

namespace muster::server {

// What all jobs' stores may hold. With a snapshot, its successor and their
// logs, that stays within etcd's 2 GiB.
inline constexpr size_t kMostStoreBytesOnEtcd = size_t{512} << 20;

using VetLeader = std::function<absl::Status(const std::string& address)>;

// Storage under `prefix`, whose writer is the daemon that holds the key
// PREFIX/leader on a lease. Others are told `address`. Does not block.
// The first other writer that a campaign finds is given to `vet`, whose error
// is final.
std::unique_ptr<Storage> OpenEtcd(const EtcdClient& client, std::string prefix,
                                  std::string address, VetLeader vet);

}  // namespace muster::server

#endif  // MUSTER_SERVER_JOURNAL_ETCD_H_
