#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/core/base/errors.hpp"

namespace troupe {

/// What is wrong with one file, so that one refusal lists its first faults and each need not cost a run.
class fault_list {
public:
  static constexpr std::size_t most_listed = 10;

  /// `place` is the line or the row. Faults may come in any order.
  void add(std::int64_t place, const input_error& fault);
  /// Counts faults that come after `most_listed` others, without the cost of their text.
  void add_unlisted(std::int64_t count) { count_ += count; }

  /// For faults that come in order: `describe` makes the `input_error`, if it is still wanted.
  template <class Describe>
  void add_next(std::int64_t place, Describe describe) {
    if (first_.size() == most_listed && place >= first_.back().place) return add_unlisted(1);
    add(place, describe());
  }

  bool empty() const { return count_ == 0; }
  std::string text() const;
  /// Throws `input_error` if there is any.
  void refuse_any() const;

private:
  struct listed {
    std::int64_t place;
    std::string text;
  };

  std::vector<listed> first_;
  std::int64_t count_ = 0;
};

}  // namespace troupe
