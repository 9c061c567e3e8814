#include "runtime/core/config/trial_config.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/outlet_config.hpp"

namespace troupe {
namespace {

bool is_script(const config_document& document) {
  const json* kind = find_key(document.tree(), {"task", "kind"});
  return kind != nullptr && *kind == "script";
}

config_document with_tables_for(const std::vector<job_id>& scorers, config_document document) {
  for (const job_id& job : scorers)
    if (const key_path key{std::string{name_of(job.role)}, job.name}; find_key(document.tree(), key) == nullptr)
      document.set(key, json::object(), document.origin({"task"}));
  return document;
}

/// The first number of an OMP_NUM_THREADS, which may list one for each level of nesting.
std::optional<std::int64_t> threads_in(const std::string& text) {
  const std::int64_t count =
      std::strtoll(with_variables(text, [](const std::string& /*unset*/) {}).c_str(), nullptr, 10);
  return count > 0 ? std::optional{std::min<std::int64_t>(count, 1024)} : std::nullopt;
}

supervision_defaults script_defaults(const section& root, const std::optional<script_facts>& facts) {
  supervision_defaults defaults{
      .device = "auto", .every_secs = 600, .is_script = true, .scorers_known = facts.has_value()};
  if (!facts) return defaults;
  defaults.threads = facts->threads;
  defaults.objective = facts->objective;
  defaults.reporters = facts->reporters;
  defaults.can_restore = !facts->is_only_watched();
  if (facts->is_only_watched()) defaults.every_secs.reset();
  const std::vector<job_id>& declared = facts->scorers;
  if (const auto first = std::ranges::find(declared, job_role::evaler, &job_id::role); first != declared.end())
    defaults.judge = *first;
  for (const auto& [job, table] : scorer_tables(root))
    if (std::ranges::count(declared, job) == 0)
      table.refuse("",
                   fmt::format("the script has no such job; it has {}",
                               declared.empty() ? "none" : fmt::to_string(fmt::join(declared, ", "))),
                   fmt::format("put `@troupe.{}` on a function `{}` above the loop, or remove this table",
                               name_of(job.role), job.name));
  return defaults;
}

}  // namespace

trial_config parse_trial_config(const config_document& document, const parse_options& options) {
  const bool script = is_script(document);
  const config_document whole =
      with_tables_for(script && options.declared ? options.declared->scorers : std::vector<job_id>{}, document);
  config_reader reader{whole, options.previous, options.catalogue};
  const section root{reader};
  // Read elsewhere, but offered here so that a slip for it gets a suggestion.
  root.table("sweep");

  trial_config config;
  const auto seed =
      root.value({"seed", script ? may_change::never("a script's seeds are in its checkpoint") : may_change::in_a_fork},
                 config.seed);
  supervision_defaults defaults{.every_steps = 1000};
  if (script) {
    config.engine_config = read_script_config(root, seed);
    defaults = script_defaults(root, options.declared);
    defaults.replicas = config.script().devices;
  } else {
    config.engine_config = read_torch_config(root);
  }
  if (const auto threads = threads_in(script && config.script().environment.contains("OMP_NUM_THREADS")
                                          ? config.script().environment.at("OMP_NUM_THREADS")
                                          : options.omp_threads))
    defaults.threads = threads;
  static_cast<supervision_config&>(config) = read_supervision(root, defaults, options.cores, options.previous);
  read_outlets(root);
  config.seed = seed;
  config.resolved = reader.finish();
  return config;
}

trial_config parse_trial_config(std::string_view toml) {
  return parse_trial_config(config_document::parse(toml, "config.toml"));
}

}  // namespace troupe
