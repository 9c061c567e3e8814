#include "runtime/core/config/run_config.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

void keep_common(json& common, const json& other) {
  for (auto entry = common.begin(); entry != common.end();) {
    const auto twin = other.find(entry.key());
    if (twin != other.end() && entry->is_object() && twin->is_object()) {
      keep_common(*entry++, *twin);
    } else if (twin != other.end() && *twin == *entry) {
      ++entry;
    } else {
      entry = common.erase(entry);
    }
  }
}

}  // namespace

run_config::run_config(config_document document, const parse_options& options)
    : document_{std::move(document)},
      declared_{options.declared},
      cores_{options.cores},
      omp_threads_{options.omp_threads} {
  if (options.previous != nullptr) previous_ = *options.previous;
  if (const json* seed = find_key(document_.tree(), {"seed"})) seed_ = whole_number(*seed).value_or(0);
  if (document_.tree().contains("sweep")) {
    try {
      sweep_ = parse_sweep_config(document_, &keys_);
    } catch (const input_error& sweep_errors) {
      // All the errors of a config are reported together.
      try {
        parsed_with(json::object());
      } catch (const input_error& others) {
        throw input_error{std::string{sweep_errors.what()} + "\n" + others.what()};
      }
      throw;
    }
    cores_ = 1;  // Slots share the cores out.
  }
  first_params_ = params(0);
  first_ = parsed_with(first_params_, &keys_);
  resolved_ = first_.resolved;
  if (sweep_) check_sweep();
}

run_config run_config::with_devices(std::int64_t count) const {
  config_document document = document_;
  document.set({"task", "devices"}, count, document.origin({"task"}));
  return run_config{std::move(document),
                    {.cores = cores_, .previous = previous_ ? &*previous_ : nullptr, .omp_threads = omp_threads_}};
}

run_config run_config::with_declared(script_facts facts) const {
  // Trials that run side by side cannot each have all the cores.
  if (sweep_) facts.threads.reset();
  return run_config{document_,
                    {.cores = cores_,
                     .previous = previous_ ? &*previous_ : nullptr,
                     .declared = std::move(facts),
                     .omp_threads = omp_threads_}};
}

json run_config::params(trial_id trial) const { return sweep_ ? sweep_->params(trial, seed_) : json::object(); }

trial_config run_config::with(const json& params) const {
  // As text, since 1 and 1.0 are equal values.
  return to_text(params) == to_text(first_params_) ? first_ : parsed_with(params);
}

trial_config run_config::parsed_with(const json& params, key_catalogue* keys) const {
  config_document own = document_;
  own.erase("sweep");
  if (sweep_)
    for (const sweep_axis& axis : sweep_->axes) own.set(split(axis.key, '.'), params.at(axis.key), axis.origin);
  if (sweep_ && sweep_->repeats > 1) own.set({"seed"}, params.at("seed"), document_.origin({"sweep", "repeats"}));
  return parse_trial_config(own, {.cores = cores_,
                                  .previous = previous_ ? &*previous_ : nullptr,
                                  .catalogue = keys,
                                  .declared = declared_,
                                  .omp_threads = omp_threads_});
}

void run_config::check_sweep() {
  if (!first_.objective && (declared_ || first_.engine() != engine_kind::script))
    throw input_error{document_.origin({"sweep"}) + ": sweep", "there is no objective to rank the trials by",
                      "add an [evaler.NAME], or an [objective]"};
  for (const sweep_axis& axis : sweep_->axes) {
    json probe = params(0);
    for (const json& value : axis.values) {
      probe[axis.key] = value;
      keep_common(resolved_, with(probe).resolved);
    }
  }
  // Combinations can be wrong where no single value is. They have no say in `resolved_`, which must stay the same when
  // a sweep is extended.
  for (trial_id id = 1; id < trials_checked(); ++id) trial(id);
  resolved_["sweep"] = sweep_->resolved;
}

}  // namespace troupe
