#pragma once

#include <deque>

#include "runtime/views/report/run_overview.hpp"

namespace troupe {

/// How far one address has been told.
struct notice_cursor {
  std::int64_t told_through = 0;  // A `seq`.
  double sent_at = 0;
  int sent = 0;
};

struct notice {
  std::string title;
  std::string body;
  bool is_bad = false;
  std::int64_t through = 0;
};

/// Decides what a run's user is told, and when. An end, a halt and a result that is not exact go at once. Other
/// incidents wait for each other, the longer the more has been sent, so that a bad night is a few messages.
class notice_board {
public:
  /// `place` says where the run is, in a sentence.
  notice_board(const path& directory, std::string place) : run_{.directory = directory}, place_{std::move(place)} {}

  void apply(const event& fact);

  /// In Unix seconds. None if there is nothing to tell. With `is_last`, nothing more will happen for now.
  std::optional<double> due_at(const notice_cursor& cursor, bool is_last) const;
  /// All that has not been told.
  notice next(const notice_cursor& cursor) const;

private:
  struct news {
    std::int64_t seq = 0;
    double time = 0;
    bool is_urgent = false;
    std::optional<incident> trouble;
    std::optional<notice> ending;
  };

  notice ending() const;
  std::string name() const { return run_.directory.filename(); }

  run_overview run_;
  std::string place_;
  std::deque<news> news_;
  bool has_been_inexact_ = false;
};

}  // namespace troupe
