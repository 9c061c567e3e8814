#pragma once

#include <optional>
#include <set>

#include "messages/vocabulary.hpp"

namespace troupe {

/// Which worker does which attempt. A process is started only when no idle one is left, so their number follows the
/// slots and not the trials.
class worker_roster {
public:
  struct assignment {
    worker_id worker = 0;
    bool is_new = false;
  };

  worker_id add_idle();
  /// Prefers a worker that last did the same job, because it has that job's data loaded.
  assignment assign(const attempt_id& attempt);
  void make_idle(worker_id worker);
  void remove(worker_id worker);

  std::optional<worker_id> worker_of(const attempt_id& attempt) const;
  std::optional<attempt_id> attempt_of(worker_id worker) const;

private:
  using job_key = std::pair<trial_id, std::string>;

  worker_id next_ = 0;
  std::set<std::pair<std::string, worker_id>> idle_;  // With the job that it last did.
  std::map<worker_id, attempt_id> busy_;
  std::map<job_key, worker_id> by_job_;
};

}  // namespace troupe
