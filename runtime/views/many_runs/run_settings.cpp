#include "runtime/views/many_runs/run_settings.hpp"

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/document.hpp"
#include "runtime/core/config/secrets.hpp"

namespace troupe {
namespace {

constexpr std::size_t longest_setting = 300;

std::string setting_text(const json& value) {
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : toml_value(value);
}

void add_keys(const json& table, key_path& key, setting_texts& settings) {
  for (const auto& [name, value] : table.items()) {
    key.push_back(name);
    if (value.is_object()) {
      add_keys(value, key, settings);
    } else {
      settings[key_text(key)] = setting_text(value);
    }
    key.pop_back();
  }
}

/// A negative number is none.
bool is_option(const std::string& word) {
  return word.size() > 1 && word[0] == '-' && word[1] != '.' && std::isdigit(static_cast<unsigned char>(word[1])) == 0;
}

/// By their looks, since only the script knows its parser. A fork's own come after its parent's, and take their place.
void add_arguments(const json& given, bool is_fork, setting_texts& settings) {
  std::vector<std::string> words;
  for (const json& word : given) words.push_back(setting_text(word));
  const auto add = [&](const std::string& name, const std::string& value) {
    if (const auto [place, is_new] = settings.try_emplace(name, value); !is_new)
      place->second = is_fork ? value : place->second + " " + value;
  };
  int positional = 0;
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    if (const std::size_t equals = word.find('='); equals != std::string::npos) {
      add((is_option(word) ? "" : "argument ") + word.substr(0, equals), word.substr(equals + 1));
    } else if (!is_option(word)) {
      add(fmt::format("argument {}", ++positional), word);
    } else if (at + 1 < words.size() && !is_option(words[at + 1]) && words[at + 1].find('=') == std::string::npos) {
      add(word, words[++at]);
    } else {
      add(word, "given");
    }
  }
}

/// A script gets each of its params as an option, after its other arguments, or else where one of those names it.
void turn_params_into_options(setting_texts& settings) {
  const std::string prefix = "task.params.";
  for (const auto& [key, value] : setting_texts{settings}) {
    if (!key.starts_with(prefix)) continue;
    const std::string name = key.substr(prefix.size());
    const std::string placeholder = "{" + name + "}";
    bool is_placed = false;
    for (auto& [other, text] : settings)
      if (const std::size_t place = text.find(placeholder); place != std::string::npos) {
        text.replace(place, placeholder.size(), value);
        is_placed = true;
      }
    if (!is_placed) settings["--" + name] = value == "true" ? "given" : value;
    settings.erase(key);
  }
}

}  // namespace

setting_texts settings_of(const run_overview& run, std::optional<trial_id> trial, const secret_store* numbering) {
  setting_texts settings;
  json config = run.state.config ? as_json(*run.state.config) : json::object();
  if (numbering != nullptr) config = secret_store::of(real_file_system(), run.directory).revealed(config);
  // The journal of an earlier release has them in the open.
  secret_store own;
  if (numbering == nullptr) own.learn(config);
  config = (numbering != nullptr ? *numbering : own).hidden(config);
  if (const json* arguments = find_key(config, {"task", "args"})) {
    add_arguments(*arguments, run.state.fork.has_value(), settings);
    config["task"].erase("args");
  }
  key_path root;
  add_keys(config, root, settings);
  if (const auto& started = trial ? run.state.trials.at(*trial).started : std::nullopt) {
    const json params = as_json(started->params);
    for (const auto& [key, value] : params.items()) settings[key] = setting_text(value);
  }
  if (settings.contains("task.kind") && settings.at("task.kind") == "script") turn_params_into_options(settings);
  if (run.state.started)
    for (const auto& [name, fingerprint] : run.state.started->data) settings["contents of data." + name] = fingerprint;
  for (auto& [key, text] : settings) text = abridged(text, longest_setting);
  return settings;
}

}  // namespace troupe
