#include "runtime/core/config/config_changes.hpp"

#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/secrets.hpp"

namespace troupe {
namespace {

/// A key that is absent has a null value.
struct difference {
  key_path key;
  json before;
  json after;
};

void compare(key_path& key, const json& before, const json& after, std::vector<difference>& found) {
  // A whole new job or data set is one change, but the first of its kind is not a change of [evaler] itself.
  const bool descend = (before.is_object() && after.is_object()) || (key.size() == 1 && after.is_object());
  if (!descend) {
    if (to_text(before) != to_text(after) && before != after) found.push_back({key, before, after});
    return;
  }
  const auto visit = [&](const std::string& name) {
    key.push_back(name);
    compare(key, before.contains(name) ? before[name] : json{}, after.contains(name) ? after[name] : json{}, found);
    key.pop_back();
  };
  for (const auto& [name, value] : before.items()) visit(name);
  for (const auto& [name, value] : after.items())
    if (!before.contains(name)) visit(name);
}

bool is_accepted(const difference& change, const json& wanted) {
  const std::string key = key_text(change.key);
  // With a size for each device, other replicas make other batches, and the data's position would lose its meaning.
  if (key == "train.replicas") return find_key(wanted, {"train", "batch_size_per_device"}) == nullptr;
  if (key.starts_with("task.params") || key.starts_with("sweep.space") || key.starts_with("train.data")) return false;
  if (matches_any(
          key, {"recovery.*", "early_stop*", "hook", "checkpoint.keep", "checkpoint.every_secs", "checkpoint.in_memory",
                "export.*", "train.log_every", "*.device", "*.threads", "*.node", "task.files", "task.directory",
                "task.python", "task.preload", "task.env*", "sweep.max_failed_trials", "sweep.trial_timeout_secs"}))
    return true;
  // A limit may be raised or dropped. Whether a new one shortens the run is checked against the trials themselves.
  if (matches_any(key, {"train.max_steps", "train.max_epochs", "sweep.max_trials"}))
    return change.before.is_null() || change.after.is_null() || change.after > change.before;
  if (change.before.is_null()) {
    // A new holdout would take rows away from what has been trained or evaluated on.
    if (change.key.front() == "data") return change.key.size() == 2 && !change.after.contains("holdout");
    return matches_any(key, {"objective.*"}) || (change.key.size() == 2 && matches_any(key, {"evaler.*", "decoder.*"}));
  }
  if (!change.after.is_string()) return false;
  // Data may move, because its content is compared. Code and first weights may move if they keep their names.
  if (matches_any(key, {"data.*.inputs", "data.*.targets", "data.*.file"})) return true;
  return matches_any(key, {"task.file", "task.library", "task.init_from", "data.*.python"}) &&
         path{change.before.get<std::string>()}.filename() == path{change.after.get<std::string>()}.filename();
}

/// A run from before these keys existed goes on as it began.
bool only_spells_out(const difference& change) {
  return change.before.is_null() && change.after == true &&
         matches_any(key_text(change.key), {"data.*.allow_non_finite", "data.*.merge_spellings",
                                            "data.*.allow_total_row", "data.*.keep_unicode_forms"});
}

/// Why a saved state cannot take this change. Whether the model's tensors still fit is seen by inspecting it.
std::optional<std::string> misfit_of(const difference& change, const json& wanted) {
  const std::string key = key_text(change.key);
  if (matches_any(key, {"optimizer.name", "optimizer.group.*.name"})) return "another optimizer keeps other state";
  if (matches_any(key, {"task.kind", "task.*_tokens", "task.init_from"})) return "the weights are the parent's";
  if (key == "train.precision") return "it decides what a checkpoint holds";
  if (key == "seed" && wanted.at("task").at("kind") == "script") return "a script's seeds are in its checkpoint";
  // A data set that nothing reads may go, and so may an evaler's.
  const bool drops_set = change.key.size() == 2 && change.after.is_null() && !change.before.contains("holdout");
  const bool moves_rows = change.key.front() == "data" && !drops_set;
  if (moves_rows || (change.key.front() == "train" && !matches_any(key, {"train.max_*", "train.deterministic"})))
    return "the saved position in the data would lose its meaning";
  return std::nullopt;
}

std::string shown(const key_path& key, const json& value) {
  return value.is_null() ? "not set" : abridged(toml_value(secret_store{}.hidden(value, joined(key, "."))), 300);
}

}  // namespace

std::vector<events::config_changed> accepted_changes(const json& stored, const json& wanted,
                                                     const config_document& source) {
  std::vector<difference> differences;
  key_path root;
  compare(root, stored, wanted, differences);
  std::vector<events::config_changed> accepted;
  std::vector<std::string> refused;
  for (const difference& change : differences) {
    if (only_spells_out(change)) continue;
    if (is_accepted(change, wanted)) {
      accepted.push_back({key_text(change.key), {to_text(change.before)}, {to_text(change.after)}});
    } else {
      refused.push_back(fmt::format("{}: {}: was {} when this run started, and is now {}", source.origin(change.key),
                                    key_text(change.key), shown(change.key, change.before),
                                    shown(change.key, change.after)));
    }
  }
  if (!refused.empty())
    throw input_error{
        joined(refused, "\n") +
        "\n  fix: change it back to continue, or start a new run with --dir, or from this one with `troupe fork`"};
  return accepted;
}

bool fork_goes_on_alike(const json& parent, const json& wanted, const config_document& source) {
  std::vector<difference> differences;
  key_path root;
  compare(root, parent, wanted, differences);
  std::erase_if(differences,
                [&](const difference& change) { return only_spells_out(change) || is_accepted(change, wanted); });
  std::vector<std::string> refused;
  for (const difference& change : differences)
    if (const auto why = misfit_of(change, wanted))
      refused.push_back(fmt::format("{}: {}: a fork cannot change it from {} to {}: {}", source.origin(change.key),
                                    key_text(change.key), shown(change.key, change.before),
                                    shown(change.key, change.after), *why));
  if (!refused.empty())
    throw input_error{joined(refused, "\n") +
                      "\n  fix: leave it as it was, or start a new run from the parent's weights"};
  return differences.empty();
}

}  // namespace troupe
