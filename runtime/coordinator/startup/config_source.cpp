#include "runtime/coordinator/startup/config_source.hpp"

#include <cstdlib>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/config/secrets.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/installation.hpp"
#include "runtime/platform/process/machine.hpp"

namespace troupe {
namespace {

/// It may be a run's own config, or a trial's, whose secrets are in that run's file.
config_document load_with_secrets(const path& file) {
  config_document document = config_document::load(file);
  for (const char* up : {".", "../.."})
    if (first_hidden_key(document.tree()))
      document.replace_values(secret_store::of(real_file_system(), file.parent_path() / up).revealed(document.tree()));
  return document;
}

config_document document_for(const config_arguments& arguments) {
  if (arguments.file.empty() == arguments.module.empty())
    throw input_error{"the command", "it needs one config, script or module",
                      "write `troupe run train.py -- ARGS`, `troupe run -m pkg.train` or `troupe run config.toml`"};
  if (arguments.text) return config_document::parse(*arguments.text, arguments.file);
  if (arguments.module.empty() && !arguments.file.ends_with(".py")) return load_with_secrets(arguments.file);
  // As if the config were in the command's folder, so that paths are relative to that.
  const std::string name = arguments.module.empty() ? path{arguments.file}.filename().string() : arguments.module;
  config_document document = config_document::parse("", name);
  document.set({"task", "kind"}, "script", name);
  document.set({"task", arguments.module.empty() ? "file" : "module"}, arguments.file + arguments.module, name);
  return document;
}

void add_script_arguments(config_document& document, const std::vector<std::string>& more) {
  if (more.empty()) return;
  if (const json* kind = find_key(document.tree(), {"task", "kind"}); kind == nullptr || *kind != "script")
    throw input_error{"--", "only a script takes arguments", "use --set KEY=VALUE"};
  const json* given = find_key(document.tree(), {"task", "args"});
  if (given != nullptr && !given->is_array()) return;  // The parser refuses that.
  json all = given != nullptr ? *given : json::array();
  for (const std::string& argument : more) all.push_back(argument);
  document.set({"task", "args"}, std::move(all), "the arguments after --");
}

}  // namespace

run_config load_config(const config_arguments& arguments, const std::optional<json>& previous) {
  return load_config(document_for(arguments), arguments, previous);
}

run_config load_config(config_document document, const config_arguments& arguments,
                       const std::optional<json>& previous) {
  for (const std::string& assignment : arguments.assignments) document.assign(assignment);
  add_script_arguments(document, arguments.script_arguments);
  if (const std::optional<key_path> key = first_hidden_key(document.tree()))
    throw input_error{
        document.origin(*key) + ": " + key_text(*key),
        fmt::format("its value is kept in the {} of the run that it comes from, which cannot be read here",
                    layout::secrets),
        "give the value with --set"};
  const char* threads = std::getenv("OMP_NUM_THREADS");
  run_config config{std::move(document),
                    {.cores = available_cores(),
                     .previous = previous ? &*previous : nullptr,
                     .omp_threads = threads != nullptr ? threads : ""}};
  if (config.first().engine() == engine_kind::libtorch)
    require_libtorch(arguments.file.empty() ? "this run" : arguments.file);
  return config;
}

config_document written_config(const config_arguments& arguments, bool is_fork) {
  config_document document = is_fork ? config_document::parse("", "the command") : document_for(arguments);
  for (const std::string& assignment : arguments.assignments) document.assign(assignment);
  return document;
}

config_arguments with_text(config_arguments arguments) {
  if (arguments.module.empty() && !arguments.file.ends_with(".py"))
    arguments.text = to_toml(document_for(arguments).tree());
  return arguments;
}

std::string run_name(const config_arguments& arguments) {
  return arguments.module.empty() ? path{arguments.file}.stem().string() : arguments.module;
}

void require_libtorch(const std::string& who) {
  if (!has_libtorch_worker())
    throw input_error{who +
                      " needs LibTorch, and this troupe runs only scripts: install the rest with `./dev install "
                      "PREFIX` in a checkout of troupe"};
}

}  // namespace troupe
