#pragma once

#include <deque>

#include "messages/json.hpp"

namespace troupe {

/// What one job did when, in Unix seconds. As it grows, short spans are merged, so that it always reaches from the
/// start.
class job_lane {
public:
  enum class activity { loading, working, waiting, hung };

  struct mark {
    double time = 0;
    std::string kind;  // lost, start or rollback.
    std::string text;
    std::optional<std::int64_t> incident;
  };

  struct drawn_span {
    double start = 0;
    double end = 0;
    activity kind = activity::loading;
    std::string text;
    double share = 1;  // If it stands for several, the part that was of its kind.
  };

  void begin(double time, activity kind, std::string text);
  void end(double time);
  void note(mark happened);

  /// A span that is still going on ends at `now`.
  std::vector<drawn_span> spans(double now) const;
  std::vector<mark> marks() const { return {marks_.begin(), marks_.end()}; }
  /// What it was doing turns out to have stood still since then.
  void hung_since(double time);

private:
  struct span {
    double start = 0;
    double end = 0;
    activity kind = activity::loading;  // If it is merged, the one that took longest.
    std::string text;
    std::array<double, 4> secs{};  // By activity.
    int merged = 1;
  };

  void coarsen();

  std::vector<span> spans_;
  std::deque<mark> marks_;
  bool open_ = false;
};

constexpr auto names_of(job_lane::activity /*tag*/) { return std::array{"loading", "working", "waiting", "hung"}; }

}  // namespace troupe
