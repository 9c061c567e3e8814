#include "runtime/core/config/sweep_config.hpp"

#include <fmt/format.h>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/random.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

using form = sweep_axis::form;

const std::map<std::string, form>& range_forms() {
  static const std::map<std::string, form> forms{
      {"uniform", form::uniform}, {"log_uniform", form::log_uniform}, {"int", form::whole}};
  return forms;
}

bool is_valid_range(form shape, const json& ends) {
  if (!ends.is_array() || ends.size() != 2) return false;
  for (const json& end : ends) {
    if (!end.is_number() || !between(-1e15, 1e15).admit(end.get<double>())) return false;
    if (shape == form::whole && !whole_number(end)) return false;
  }
  return ends[0] <= ends[1] && (shape != form::log_uniform || ends[0] > 0);
}

class space_reader {
public:
  space_reader(config_reader& reader, const config_document& document, sweep_config& sweep)
      : reader_{reader}, document_{document}, sweep_{sweep} {}

  /// A key may be quoted whole ("a.b" = ...), or be dotted or nested as TOML allows.
  void read(const key_path& place, const json& table) {
    for (const auto& [name, value] : table.items()) {
      key_path child = place;
      child.push_back(name);
      const bool range = value.is_object() && value.size() == 1 && range_forms().contains(value.begin().key());
      if (value.is_object() && !range && !value.empty()) {
        read(child, value);
      } else {
        add(child, range ? range_forms().at(value.begin().key()) : form::list, range ? value.front() : value);
      }
    }
  }

private:
  void add(const key_path& place, form shape, const json& values) {
    const std::string key = joined({place.begin() + 2, place.end()}, ".");
    const std::string top = key.substr(0, key.find('.'));
    const auto refuse = [&](const std::string& what, const std::string& fix) { reader_.refuse(place, what, fix); };
    if (top == "sweep" || top == "objective" || top == "hook") {
      refuse(fmt::format("[{}] is the same for all trials", top), "remove this line");
    } else if (split(key, '.').size() > 64) {
      refuse("this is nested more than 64 levels deep", "flatten it");
    } else if (std::ranges::count(sweep_.axes, key, &sweep_axis::key) > 0) {
      refuse("this key is swept twice", "keep one of the two lines");
    } else if (shape == form::list && (!values.is_array() || values.empty())) {
      refuse("expected a list or a range, found " + quoted_value(toml_value(values)),
             "write [0.0, 0.2], { uniform = [0.0, 0.5] }, { log_uniform = [1e-4, 1e-2] } or { int = [1, 4] }");
    } else if (shape != form::list && !is_valid_range(shape, values)) {
      refuse(quoted_value(toml_value(values)) + " is not a range",
             "write [low, high]: whole numbers for int, and positive ones for log_uniform");
    } else if (key == "seed" && sweep_.repeats > 1) {
      refuse("sweep.repeats gives each trial its seed", "remove one of the two");
    } else if (sweep_.search == sweep_config::method::tpe && matches_any(key, {"train", "train.replicas"})) {
      refuse("TPE chooses only once a trial has its slots", "use another search for this key");
    } else if (sweep_.search == sweep_config::method::grid && shape != form::list && shape != form::whole) {
      refuse("a grid cannot go through a continuous range", "list the values, or set `search = \"random\"`");
    } else {
      sweep_.axes.push_back({key, document_.origin(place), shape, values});
    }
  }

  config_reader& reader_;
  const config_document& document_;
  sweep_config& sweep_;
};

json resolved_space(const std::vector<sweep_axis>& axes) {
  json space = json::object();
  for (const sweep_axis& axis : axes) {
    space[axis.key] = axis.values;
    for (const auto& [name, shape] : range_forms())
      if (shape == axis.shape) space[axis.key] = {{name, axis.values}};
  }
  return space;
}

}  // namespace

std::int64_t sweep_axis::size() const {
  return shape == form::whole ? values[1].get<std::int64_t>() - values[0].get<std::int64_t>() + 1 : std::ssize(values);
}

json sweep_axis::at(std::int64_t index) const {
  if (shape == form::whole) return values[0].get<std::int64_t>() + index;
  return values[static_cast<std::size_t>(index)];
}

json sweep_axis::draw(std::uint64_t seed) const {
  random_stream random{seed};
  if (shape == form::list || shape == form::whole)
    return at(static_cast<std::int64_t>(random.below(static_cast<std::uint64_t>(size()))));
  const auto low = values[0].get<double>();
  const auto high = values[1].get<double>();
  const double share = random.fraction();
  return std::clamp(shape == form::uniform ? low + (share * (high - low)) : low * std::pow(high / low, share), low,
                    high);
}

json sweep_config::params(trial_id trial, std::int64_t seed) const {
  json chosen = json::object();
  for (const sweep_axis& axis : axes) chosen[axis.key] = nullptr;
  const std::int64_t point = trial / repeats;
  std::int64_t rest = point;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (search != method::grid) {
      const auto stream = static_cast<std::int64_t>(hash_of(axis->key));
      chosen[axis->key] = axis->draw(seed_for(seed, random_use::sweep, {point, stream}));
    } else {
      chosen[axis->key] = axis->at(rest % axis->size());
      rest /= axis->size();
    }
  }
  if (repeats > 1) chosen["seed"] = static_cast<std::int64_t>(static_cast<std::uint64_t>(seed) + (trial % repeats));
  return chosen;
}

sweep_config parse_sweep_config(const config_document& document, key_catalogue* catalogue) {
  config_document own = document;
  for (const auto& [name, value] : document.tree().items())
    if (name != "sweep") own.erase(name);
  config_reader reader{own, nullptr, catalogue};
  const section table = section{reader}.table("sweep");

  sweep_config sweep;
  const std::string search = table.choice({"search", may_change::in_a_fork}, {"grid", "random", "tpe"});
  if (search != "grid") sweep.search = search == "tpe" ? sweep_config::method::tpe : sweep_config::method::random;
  const bool is_grid = sweep.search == sweep_config::method::grid;
  sweep.repeats =
      static_cast<int>(table.maybe<std::int64_t>({"repeats", may_change::in_a_fork}, between(1, 1000)).value_or(1));
  const auto cap = table.maybe<std::int64_t>({"max_trials", may_change::upward}, between(1, sweep_config::most_trials));
  if (!is_grid && !table.has("max_trials"))
    table.refuse("max_trials", fmt::format("a {} search has no end", search), "add `max_trials = 32`");
  sweep.max_failed_trials = table.maybe<std::int64_t>({"max_failed_trials", may_change::freely}, at_least(0));
  sweep.trial_timeout_secs = table.maybe<double>({"trial_timeout_secs", may_change::freely}, above(0));
  const section asha = table.table("asha").when(table.has("asha"), "`asha`");
  const asha_config rungs{asha.required<std::int64_t>({"min_steps", may_change::in_a_fork}, "100", between(1, 1e12)),
                          asha.value<std::int64_t>({"factor", may_change::in_a_fork}, 3, between(2, 1000))};
  if (table.has("asha")) sweep.asha = rungs;

  const json* space = table.any({"space", may_change::in_a_fork}, "table");
  if (space != nullptr && space->is_object() && !space->empty()) {
    space_reader{reader, document, sweep}.read({"sweep", "space"}, *space);
  } else if (!table.has("repeats") || !is_grid || (space != nullptr && !space->is_object())) {
    table.refuse("space", "nothing is swept", R"(add [sweep.space] with, for example, "task.dropout" = [0.0, 0.2])");
  }
  std::ranges::sort(sweep.axes, {}, &sweep_axis::key);
  table.record("space", resolved_space(sweep.axes));

  double grid = 1;
  for (const sweep_axis& axis : sweep.axes) grid *= static_cast<double>(axis.size());
  const auto limit = static_cast<double>(cap.value_or(sweep_config::most_trials));
  if (is_grid && !cap && grid > limit)
    table.refuse("space",
                 fmt::format("this grid has {:.0f} trials, and the most is {}", grid, sweep_config::most_trials),
                 "sweep fewer values, or add `max_trials`");
  const double points = is_grid ? std::min(grid, limit) : limit;
  if (points * sweep.repeats > sweep_config::most_trials)
    table.refuse(
        "repeats",
        fmt::format("this makes {:.0f} trials, and the most is {}", points * sweep.repeats, sweep_config::most_trials),
        "lower it, or max_trials");
  sweep.trials = static_cast<int>(points) * sweep.repeats;
  sweep.resolved = reader.finish().at("sweep");
  return sweep;
}

}  // namespace troupe
