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

/// That of the key itself, or else of the key that holds it, as `task.params` holds each param.
const change_rule* rule_for(const key_path& whole, const key_catalogue& keys) {
  const auto fits = [](const std::string& part, const std::string& own) { return part == "NAME" || part == own; };
  for (key_path key = whole; !key.empty(); key.pop_back())
    for (const auto& [pattern, description] : keys)
      if ((key == whole || !description.type.empty()) && std::ranges::equal(split(pattern, '.'), key, fits))
        return &description.rule;
  return nullptr;
}

bool may_continue(const difference& change, change_rule::continuing rule) {
  using enum change_rule::continuing;
  const auto& [key, before, after] = change;
  if (rule == if_raised) return before.is_null() || after.is_null() || after > before;
  if (rule == if_new) return before.is_null();
  if (rule == no || rule == yes) return rule == yes;
  if (!before.is_string() || !after.is_string()) return false;
  return rule == if_moved || path{before.get<std::string>()}.filename() == path{after.get<std::string>()}.filename();
}

struct verdict {
  bool may_continue = true;
  const char* why_no_fork = nullptr;
};

verdict judge(const difference& change, const key_catalogue& keys) {
  const json& table = change.after.is_null() ? change.before : change.after;
  // A holdout that comes or goes moves the rows of another data set.
  const change_rule* rule = table.contains("holdout") ? nullptr : rule_for(change.key, keys);
  if (rule != nullptr) return may_continue(change, rule->on_continuing) ? verdict{} : verdict{false, rule->why_no_fork};
  if (!table.is_object()) return {false};
  // A table with no rule of its own has come or gone, with each of its keys.
  verdict whole;
  for (const auto& [name, value] : table.items()) {
    difference part{change.key, change.before.is_null() ? json{} : value, change.after.is_null() ? json{} : value};
    part.key.push_back(name);
    const verdict own = judge(part, keys);
    whole = {whole.may_continue && own.may_continue,
             whole.why_no_fork != nullptr ? whole.why_no_fork : own.why_no_fork};
  }
  return whole;
}

std::vector<difference> differences_between(const json& before, const json& after) {
  std::vector<difference> found;
  key_path root;
  compare(root, before, after, found);
  return found;
}

std::string shown(const key_path& key, const json& value) {
  return value.is_null() ? "not set" : abridged(toml_value(secret_store{}.hidden(value, joined(key, "."))), 300);
}

}  // namespace

std::string change_rule::text() const {
  constexpr std::array ways{"", "yes", "if raised", "if new", "if moved", "if moved"};
  const std::string way = ways.at(static_cast<std::size_t>(on_continuing));
  if (way.empty()) return why_no_fork != nullptr ? "no" : "in a fork";
  return why_no_fork != nullptr || on_continuing == continuing::yes ? way : way + ", or in a fork";
}

std::vector<events::config_changed> accepted_changes(const json& stored, const json& wanted, const run_config& source) {
  std::vector<events::config_changed> accepted;
  std::vector<std::string> refused;
  for (const difference& change : differences_between(stored, wanted)) {
    if (judge(change, source.keys()).may_continue) {
      accepted.push_back({key_text(change.key), {to_text(change.before)}, {to_text(change.after)}});
    } else {
      refused.push_back(fmt::format("{}: {}: was {} when this run started, and is now {}",
                                    source.document().origin(change.key), key_text(change.key),
                                    shown(change.key, change.before), shown(change.key, change.after)));
    }
  }
  if (!refused.empty())
    throw input_error{
        joined(refused, "\n") +
        "\n  fix: change it back to continue, or start a new run with --dir, or from this one with `troupe fork`"};
  return accepted;
}

bool fork_goes_on_alike(const json& parent, const json& wanted, const run_config& source) {
  bool is_alike = true;
  std::vector<std::string> refused;
  for (const difference& change : differences_between(parent, wanted)) {
    const auto [may_continue, why_no_fork] = judge(change, source.keys());
    is_alike = is_alike && may_continue;
    if (why_no_fork != nullptr)
      refused.push_back(fmt::format("{}: {}: a fork cannot change it from {} to {}: {}",
                                    source.document().origin(change.key), key_text(change.key),
                                    shown(change.key, change.before), shown(change.key, change.after), why_no_fork));
  }
  if (!refused.empty())
    throw input_error{joined(refused, "\n") +
                      "\n  fix: leave it as it was, or start a new run from the parent's weights"};
  return is_alike;
}

}  // namespace troupe
