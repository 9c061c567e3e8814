#pragma once

#include "messages/events.hpp"

namespace troupe {

/// Calls `draw` with each event that a view draws for `fact`. A fork's trial begins with its parent's curves.
template <class Draw>
void with_inherited(const event& fact, const std::optional<events::forked>& fork, Draw draw) {
  draw(fact);
  if (!fork || fact.as<events::trial_started>() == nullptr) return;
  for (const events::progress& point : fork->curve) draw(event{point, fact.trial, fact.time});
  for (const events::eval_done& result : fork->results) draw(event{result, fact.trial, fact.time});
}

}  // namespace troupe
