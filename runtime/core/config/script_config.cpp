#include "runtime/core/config/script_config.hpp"

#include <fmt/format.h>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

void refuse_owned(const section& table, std::initializer_list<const char*> names, const char* what) {
  for (const char* name : names)
    if (table.has(name))
      table.refuse(name, fmt::format("the script owns {}", what),
                   "remove it; to vary a value, have the script take it as an argument, and set [task.params]");
}

/// As `argparse` and Hydra read it back.
std::string as_python_spells(const json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
  if (value.is_number_float() && !all_numbers_finite(value)) return fmt::to_string(value.get<double>());
  if (!value.is_array()) return to_text(value);
  std::vector<std::string> items;
  for (const json& item : value) items.push_back(item.is_string() ? to_text(item) : as_python_spells(item));
  return "[" + joined(items, ",") + "]";
}

/// TOML reads `optim.lr = 0.1` as a table, and the script means one name.
void flatten(const json& table, const std::string& prefix, json& flat) {
  for (const auto& [name, value] : table.items()) {
    if (value.is_object()) {
      flatten(value, prefix + name + ".", flat);
    } else {
      flat[prefix + name] = value;
    }
  }
}

/// Braces around anything but a param's name stay, since Hydra and JSON arguments have their own.
std::string filled_in(const std::string& argument, const json& params, std::set<std::string>& used) {
  std::string filled;
  for (std::size_t at = 0; at < argument.size(); ++at) {
    const std::size_t end = argument[at] == '{' ? argument.find('}', at) : std::string::npos;
    const auto param = end == std::string::npos ? params.end() : params.find(argument.substr(at + 1, end - at - 1));
    if (param == params.end()) {
      filled += argument[at];
      continue;
    }
    filled += as_python_spells(*param);
    used.insert(param.key());
    at = end;
  }
  return filled;
}

void read_arguments(const section& table, std::int64_t seed, script_config& script) {
  std::vector<std::string>& arguments = script.arguments =
      table.value({"args", may_change::in_a_fork}, std::vector<std::string>{});
  json params = json::object();
  if (const json* given = table.any({"params", may_change::in_a_fork}, "table");
      given != nullptr && table.table("params").present() && given->is_object()) {
    table.record("params", *given);
    flatten(*given, "", params);
  }
  std::set<std::string> used;
  if (!params.contains("seed")) {
    params["seed"] = seed;
    used.insert("seed");
  }
  for (std::string& argument : arguments) argument = filled_in(argument, params, used);
  for (const auto& [name, value] : params.items()) {
    if (used.contains(name)) continue;
    if (value == false) {
      script.false_flags.push_back(name);
    } else {
      arguments.push_back(value == true ? "--" + name : fmt::format("--{}={}", name, as_python_spells(value)));
    }
  }
}

std::map<std::string, std::string> read_environment(const section& table) {
  const json* given = table.any({"env", may_change::freely}, "table");
  if (given == nullptr || !table.table("env").present() || !given->is_object()) return {};
  std::map<std::string, std::string> environment;
  for (const auto& [name, value] : given->items()) {
    if (name.empty() || name.find('=') != std::string::npos || !(value.is_string() || value.is_number()))
      table.refuse("env",
                   "expected a name with a text or a number, found " + quoted_value(name + " = " + toml_value(value)),
                   R"(write, for example, `env = { HF_HOME = "/data/hf" }`)");
    environment[name] = as_python_spells(value);
  }
  table.record("env", environment);
  return environment;
}

/// A bare name is looked up on PATH. Links stay as they are, because a virtual environment's `python` is one.
std::string read_interpreter(const section& table) {
  std::string written = table.maybe<std::string>({"python", may_change::freely}).value_or("");
  if (written.find_first_of("/$") == std::string::npos) return written;
  std::string full = table.absolute("python", written);
  table.record("python", full);
  return full;
}

}  // namespace

std::map<std::string, std::string> script_config::variables() const {
  std::map<std::string, std::string> all;
  for (const auto& [name, text] : environment) all[name] = variable(name).value();
  return all;
}

std::optional<std::string> script_config::variable(const std::string& name) const {
  if (!environment.contains(name)) {
    const char* value = std::getenv(name.c_str());
    return value != nullptr ? std::optional<std::string>{value} : std::nullopt;
  }
  return with_variables(environment.at(name), [&](const std::string& unset) {
    throw job_error{failure_kind::misuse,
                    fmt::format("task.env.{} needs the environment variable {}, which is not set\n  fix: set it for "
                                "`troupe run`, and for `troupe node`; to mean a plain $, write ${{$}}",
                                name, quoted_value(unset))};
  });
}

script_config read_script_config(const section& root, std::int64_t seed) {
  const section table = root.table("task");
  table.choice({"kind", may_change::never_for_the_weights}, {"script"});
  script_config script;
  script.file = table.file({"file", may_change::by_moving});
  script.module = table.maybe<std::string>({"module", may_change::in_a_fork}).value_or("");
  if (table.has("file") == table.has("module"))
    table.refuse("file", "a script is either a file or a module",
                 R"(give one of `file = "train.py"` and `module = "pkg.train"`)");
  script.directory = table.file({"directory", may_change::freely});
  if (script.directory.empty()) script.directory = table.absolute("directory", ".");
  if (script.directory.size() > 1 && script.directory.ends_with('/')) script.directory.pop_back();
  table.record("directory", script.directory);
  read_arguments(table, seed, script);
  script.python = read_interpreter(table);
  script.environment = read_environment(table);
  script.devices = table.derived<std::int64_t>({"devices", may_change::freely}, std::nullopt, between(1, 4096));
  script.preload = table.value({"preload", may_change::freely}, script.preload);
  script.validate_beside = table.maybe<bool>({"validate_beside", may_change::in_a_fork}).value_or(false);
  script.files = table.value({"files", may_change::freely}, script.files);
  for (std::string& file : script.files) file = table.absolute("files", file);
  table.record("files", script.files);

  refuse_owned(root, {"data"}, "its data");
  refuse_owned(root, {"optimizer"}, "its optimizer");
  refuse_owned(table, {"init_from"}, "its first weights");
  refuse_owned(root.table("train"),
               {"data", "batch_size", "batch_size_per_device", "update_frequency", "shuffle", "drop_last", "precision"},
               "its batches");
  for (const auto& [job, scorer] : scorer_tables(root))
    refuse_owned(scorer, {"data", "batch_size", "max_batches", "beam_size"}, "its evalers' and decoders' batches");
  return script;
}

}  // namespace troupe
