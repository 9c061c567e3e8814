#pragma once

#include <map>

#include "runtime/coordinator/policy/slot_pool.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// The tickets of all of a user's queued runs on this machine: a file each, which its owner keeps locked. The kernel
/// drops that lock however the owner ends, so there is no daemon and nothing is ever stale.
class queue_folder {
public:
  /// TROUPE_QUEUE_DIR, or the user's own. Throws `input_error` if it cannot be used.
  queue_folder();

  const path& place() const { return place_; }

  /// Keeps the other processes out for as long as it lives. Take one for each of the calls below.
  class turn {
  public:
    explicit turn(const queue_folder& folder);
    turn(const turn&) = delete;
    turn& operator=(const turn&) = delete;
    ~turn();

  private:
    int lock_;
  };

  /// The living ones. It removes the others.
  std::vector<queue_ticket> tickets() const;
  /// Makes or rewrites a ticket of this process.
  void put(const queue_ticket& ticket);
  void remove(std::int64_t number);

private:
  path file_of(std::int64_t number) const;

  path place_;
  descriptor lock_;
  // Never opened a second time, since closing any descriptor of a file drops this process's lock on it.
  std::map<std::int64_t, std::pair<queue_ticket, descriptor>> own_;
};

}  // namespace troupe
