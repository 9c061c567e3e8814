#include "runtime/views/many_runs/parting.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

parting parting_of(const run_overview& one, const run_overview& other) {
  parting found{one.name(), other.name()};
  const std::optional<trial_id> first = one.leader();
  const std::optional<trial_id> second = other.leader();
  if (!first || !second) return found;
  step_record left{one.directory / layout::step_record(*first)};
  step_record right{other.directory / layout::step_record(*second)};
  for (step_number step = 1, last = std::min(one.step(*first), other.step(*second)); step <= last; ++step) {
    const step_trace was = left.at(step);
    const step_trace now = right.at(step);
    if (!was || !now) continue;
    found.differs = differing_part(was, now);
    if (!found.differs) {
      ++found.steps_alike;
      continue;
    }
    found.step = step;
    found.knows_batches = was.batch > 1;
    if (found.differs == step_part::rate) found.values = {was.rate, now.rate};
    if (found.differs == step_part::loss) found.values = {was.loss, now.loss};
    break;
  }
  return found;
}

std::string parting_text(const parting& found) {
  const std::string both = found.one + " and " + found.other;
  if (!found.step && found.steps_alike == 0) return both + " have no recorded step in common";
  if (!found.step)
    return fmt::format("{} do not part: their {} in common are the same", both, counted(found.steps_alike, "step"));
  const std::string parts = fmt::format("{} part at step {}: ", both, *found.step);
  if (found.differs == step_part::batch) return parts + "the batch differs";
  if (found.differs == step_part::rate)
    return parts + fmt::format("the learning rate is {} against {}", static_cast<float>(found.values.at(0)),
                               static_cast<float>(found.values.at(1)));
  return parts + fmt::format("the loss is {} against {}, with the same {}learning rate", found.values.at(0),
                             found.values.at(1), found.knows_batches ? "batch and " : "");
}

}  // namespace troupe
