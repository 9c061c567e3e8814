#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace troupe {

/// One trial's place in the machine's queue. A slot's name says which GPU or core it is.
struct queue_ticket {
  int format = 1;
  std::int64_t number = 0;  // In order of arrival.
  std::string run;
  int pid = 0;
  int trial = 0;
  double since = 0;  // When it began to wait, or to hold its slots.
  std::size_t wanted = 1;
  std::vector<std::string> usable;
  std::vector<std::string> held;  // Empty while it waits.
};

/// Who may take which slots. Nobody overtakes: a ticket that cannot have all that it wants keeps later ones from every
/// slot that it could use. So each is served once those before it have ended, however many it wants.
class slot_pool {
public:
  explicit slot_pool(std::vector<queue_ticket> tickets);

  /// What this waiting ticket may take now. Empty if it has to wait on.
  std::vector<std::string> grant(std::int64_t number) const;
  /// The earlier tickets that hold, or wait for, a slot that this one could use.
  std::vector<queue_ticket> in_the_way_of(const queue_ticket& waiting) const;

private:
  std::vector<queue_ticket> tickets_;
};

}  // namespace troupe
