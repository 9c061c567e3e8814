// Whether a key may change in a run that exists. Each key says so on the line that reads it.
#pragma once

#include <string>

namespace troupe {

struct change_rule {
  enum class continuing { no, yes, if_raised, if_new, if_moved, if_moved_with_its_name };

  continuing on_continuing = continuing::no;
  /// Why a fork cannot make a change that continuing cannot. Null if it can.
  const char* why_no_fork = nullptr;

  constexpr change_rule but_in_no_fork(const char* why) const { return {on_continuing, why}; }
  /// As the manual has it.
  std::string text() const;
};

namespace may_change {

inline constexpr change_rule freely{change_rule::continuing::yes};
inline constexpr change_rule in_a_fork{change_rule::continuing::no};
/// It may be dropped too. Whether a new limit shortens the run is checked against the trials themselves.
inline constexpr change_rule upward{change_rule::continuing::if_raised};
inline constexpr change_rule if_new{change_rule::continuing::if_new};
/// Code and first weights.
inline constexpr change_rule by_moving{change_rule::continuing::if_moved_with_its_name};

inline constexpr const char* position_in_data = "the saved position in the data would lose its meaning";
/// A data file may have any name, because its content is compared.
inline constexpr change_rule by_moving_data{change_rule::continuing::if_moved, position_in_data};

constexpr change_rule never(const char* why) { return in_a_fork.but_in_no_fork(why); }
inline constexpr change_rule never_for_the_data = never(position_in_data);
inline constexpr change_rule never_for_the_weights = never("the weights are the parent's");

}  // namespace may_change

/// A key's name, as it is read.
struct setting {
  setting(std::string key, change_rule changes) : name{std::move(key)}, rule{changes} {}

  std::string name;
  change_rule rule;
};

}  // namespace troupe
