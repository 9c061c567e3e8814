#include "runtime/coordinator/startup/run_fork.hpp"

#include "runtime/coordinator/startup/continuation_checks.hpp"
#include "runtime/coordinator/startup/run_opening.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/config_changes.hpp"
#include "runtime/core/config/stored_config.hpp"
#include "runtime/core/storage/exported_modules.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr const char* fork_fix = "undo that change, or start a new run from the parent's weights";

void check_shapes(const std::map<std::string, shape>& wanted, const checkpoint_reader& checkpoint) {
  const auto refuse = [](const std::string& what) { throw input_error{"the parent's checkpoint", what, fork_fix}; };
  const std::map<std::string, stored_tensor>& stored = checkpoint.tensors();
  for (const auto& [name, sizes] : wanted) {
    const auto found = stored.find(name);
    // The optimizer has nothing yet for a parameter that has never trained.
    const bool has_trained =
        name.starts_with("optimizer.") && stored.contains(name.substr(0, name.rfind('.')) + ".step");
    if (found == stored.end() && (name.starts_with(model_prefix) || has_trained)) refuse("it has no tensor " + name);
    if (found != stored.end() && found->second.sizes != sizes && !name.starts_with("state.") &&
        std::ranges::count(sizes, 0) == 0)
      refuse(fmt::format("its tensor {} has the shape {}, and the fork's has {}", name, shape_text(found->second.sizes),
                         shape_text(sizes)));
  }
  for (const auto& [name, tensor] : stored)
    if (!wanted.empty() && name.starts_with(model_prefix) && !wanted.contains(name))
      refuse("the fork's model has no tensor " + name);
}

/// A decay that took all of the parent's steps takes all of the fork's.
void forget_derived_decay(json& config, const events::trial_started& started, const events::forked& origin) {
  const json* decay = find_key(config, {"optimizer", "schedule", "decay_steps"});
  const bool was_extended = !origin.curve.empty() && origin.curve.back().last_step != started.last_step;
  if (decay == nullptr || was_extended) return;
  json& schedule = config["optimizer"]["schedule"];
  if (decay->get<step_number>() + schedule.value("warmup_steps", step_number{0}) == started.last_step)
    schedule.erase("decay_steps");
}

}  // namespace

std::shared_ptr<const events::forked> fork_origin_in(file_system& files, const path& directory) {
  const path file = directory / layout::fork / layout::fork_origin;
  if (!files.exists(file)) return nullptr;
  try {
    auto origin = std::make_shared<const events::forked>(json_as<events::forked>(json::parse(read_whole(files, file))));
    if (origin->format > events::forked{}.format)
      throw input_error{file.string(), fmt::format("a later troupe wrote this, in format {}", origin->format),
                        "upgrade troupe"};
    return origin;
  } catch (const json::exception& error) {
    throw input_error{file.string(), error.what(), "restore it from a backup, or fork again into another --dir"};
  }
}

run_fork::run_fork(file_system& files, const fork_request& request, const path& directory) : files_{files} {
  const auto begun = fork_origin_in(files, directory);
  if (!begun) {
    if (stored_config(files, directory))
      throw input_error{directory.string(), "this directory holds a run already", "choose a new one with --dir"};
    open_parent(request);
    return;
  }
  origin_ = *begun;
  secrets_ = secret_store::of(files, directory);
  config_text_ = read_whole(files, directory / layout::fork / layout::config);
  const bool same_step =
      request.step == "best" || request.step == "last" || request.step == std::to_string(origin_.step);
  const path parent =
      (is_url(request.parent) ? path{request.parent}
                              : std::filesystem::weakly_canonical(std::filesystem::absolute(request.parent))) /
      "";
  if (parent != path{origin_.parent} / "" || !same_step ||
      request.trial.value_or(origin_.parent_trial) != origin_.parent_trial)
    throw input_error{
        directory.string(),
        fmt::format("this is a fork of step {} of trial {} of {}", origin_.step, origin_.parent_trial, origin_.parent),
        "choose a new directory with --dir"};
}

void run_fork::open_parent(fork_request request) {
  const std::string url = is_url(request.parent) ? request.parent : "";
  if (!url.empty()) {
    view_ = std::make_unique<stored_view>(url, files_for(view_needs::code));
    request.parent = view_->folder();
  }
  // A live parent may remove the checkpoint between its journal and its files being read. It then has a newer one.
  for (int tries_left = 5; !checkpoint_; --tries_left) {
    origin_ = parent_.emplace(files_, request).origin();
    const path folder = path{origin_.parent} / layout::checkpoints(origin_.parent_trial);
    if (view_)
      view_->refresh([&](const std::string& name) {
        return files_for(view_needs::code)(name) ||
               std::ranges::any_of(origin_.files, [&](const checkpoint_file& file) {
                 return name == layout::checkpoint_file(origin_.parent_trial, file.name);
               });
      });
    try {
      sources_.clear();
      checkpoint_reader checkpoint = open_checkpoint(files_, folder, origin_.step);
      for (const checkpoint_file& file : origin_.files) sources_.push_back(files_.open_for_reading(folder / file.name));
      checkpoint_.emplace(std::move(checkpoint));
    } catch (const std::runtime_error& error) {
      if (tries_left == 0) throw input_error{"--step", error.what(), "choose another checkpoint"};
    }
  }
  const path config = path{origin_.parent} / layout::trial_config(origin_.parent_trial);
  json tree = upgrade_stored_config(config_document::parse(read_whole(files_, config), config).tree(),
                                    parent_.value().state().first_format);
  if (tree.contains("task")) tree["task"].erase("init_from");
  secrets_ = secret_store::of(files_, origin_.parent);
  parent_config_ = secrets_.revealed(tree);
  // A store holds one run.
  tree.erase("store");
  if (view_) origin_.parent = url;
  // An earlier release has written them into the config itself.
  secrets_.learn(tree);
  forget_derived_decay(tree, parent_.value().state().trials.at(origin_.parent_trial).started.value(), origin_);
  config_text_ = to_toml(secrets_.hidden(tree));
}

config_document run_fork::config() const {
  // A name with no folder, so that a path in --set is relative to the command's.
  config_document document = config_document::parse(config_text_, "the parent's config.toml");
  document.replace_values(secrets_.revealed(document.tree()));
  return document;
}

void run_fork::check(const run_plan& plan) {
  if (!parent_) return;
  bool alike = !plan.config.sweep() && plan.start_event(false).code == parent_->state().started.value().code;
  for (trial_id id = 0; id < plan.config.trials_checked(); ++id) {
    const trial_plan trial = plan.trial(id);
    alike = fork_goes_on_alike(parent_config_, trial.config.resolved, plan.config) && alike;
    if (trial.config.engine() == engine_kind::script)
      check_replicas_can_load(checkpoint_.value(), trial.config.train.replicas);
    if (trial.start.last_step.value_or(origin_.step) < origin_.step)
      throw input_error{
          "--step", fmt::format("the fork would end at step {}, before step {}", *trial.start.last_step, origin_.step),
          "make it longer, or choose an earlier checkpoint"};
  }
  check_data_and_state(plan);
  if (alike) return;
  origin_.rollbacks.clear();
  origin_.patience_from.reset();
}

void run_fork::check_data_and_state(const run_plan& plan) const {
  const events::run_started& before = parent_.value().state().started.value();
  const task_inspected& now = plan.inspected(plan.config.first());
  for (const auto& [name, facts] : now.data) {
    const std::string own = fmt::format("{} of trial {}", name, origin_.parent_trial);
    const std::string key = before.data.contains(own) ? own : name;
    // Edited code may make other items of the same data.
    const bool same = !before.data.contains(key) ||
                      (before.code == now.code_fingerprint ? before.data.at(key) == facts.fingerprint
                                                           : before.data_outline.at(key) == facts.outline);
    if (!same) throw input_error{"data." + name, "its content has changed since the parent started", fork_fix};
  }
  check_shapes(now.shapes, checkpoint_.value());
  // What is known of a sweep's script is its first trial's. The trainer compares the checkpoint itself in any case.
  if (before.script && now.script && !parent_->state().sweep)
    compare_states(*before.script, *now.script, plan, fork_fix);
}

void run_fork::install(const run_plan& plan) {
  if (!parent_) return;
  const path& directory = plan.directory;
  const path checkpoints = path{origin_.parent} / layout::checkpoints(origin_.parent_trial);
  const path staged = partial_name(directory / layout::fork);
  files_.remove(staged);
  make_directories(files_, staged);
  for (std::size_t index = 0; index < sources_.size(); ++index) {
    const std::string& name = origin_.files[index].name;
    if (!view_ && files_.is_guarded(checkpoints / name, staged / name)) files_.make_private(staged / name);
    const auto copy = files_.open_for_writing(staged / name, 0);
    in_chunks(sources_[index]->size(), [&](std::int64_t offset, std::string& chunk) {
      sources_[index]->read(offset, chunk);
      copy->append(chunk);
    });
    copy->sync();
  }
  write_atomically(files_, staged / layout::config, config_text_);
  write_atomically(files_, staged / layout::fork_origin, to_text(as_json(origin_)) + "\n");
  plan.secrets.save(files_, directory);
  publish(files_, staged, directory / layout::fork);
  sources_.clear();
  checkpoint_.reset();
  parent_.reset();
  view_.reset();
}

}  // namespace troupe
