#include "runtime/coordinator/store/run_imager.hpp"

#include <ranges>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/base/utf8.hpp"
#include "runtime/core/config/credential_shapes.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/safetensors.hpp"

namespace troupe {
namespace {

constexpr trial_id whole_run = -1;

class held_file final : public readable_file {
public:
  explicit held_file(const readable_file& source) : content_(static_cast<std::size_t>(source.size()), '\0') {
    source.read(0, content_);
  }
  std::int64_t size() const override { return std::ssize(content_); }
  void read(std::int64_t offset, std::span<char> into) const override {
    content_.copy(into.data(), into.size(), static_cast<std::size_t>(offset));
  }
  const std::string& content() const { return content_; }

private:
  std::string content_;
};

bool moves_files(const event& fact) {
  return matches_any(std::string{fact.name()},
                     {"checkpoint_saved", "checkpoint_removed", "checkpoint_damaged", "export*", "decode_done",
                      "rolled_back", "discarded", "trial_*", "run_*", "inputs_*"});
}

/// Its name alone would also leave a loss_by_token.csv behind.
bool holds_keys(const std::string& name, const std::string& content) {
  const bool is_one_word = trimmed(content).find_first_of(" \n,:") == std::string_view::npos;
  if (name.starts_with(layout::code))
    return name.ends_with(".py") ? holds_credential(content) : sets_credential(content);
  const std::vector<std::string> parts = split(name, '/');
  return parts.size() > 3 && matches_any(parts[2], {"files", "callbacks"}) && is_credential_file(name) &&
         (is_one_word || sets_credential(content));
}

std::map<std::string, file_facts> walk_once(const path& folder, std::error_code& problem) {
  namespace fs = std::filesystem;
  constexpr std::size_t most_files = 50'000;
  std::map<std::string, file_facts> found;
  fs::recursive_directory_iterator entry{folder, fs::directory_options::skip_permission_denied, problem};
  if (problem == std::errc::no_such_file_or_directory || problem == std::errc::not_a_directory) problem.clear();
  for (; !problem && entry != end(entry); entry.increment(problem)) {
    std::error_code gone;
    const fs::file_status status = entry->symlink_status(gone);
    if (!fs::is_regular_file(status)) continue;
    const std::string name = entry->path().lexically_relative(folder);
    if (found.size() == most_files) {
      found["*"].why_not = fmt::format("a folder's first {} files go, and no more", most_files);
      break;
    }
    found[name] = {modification_stamp(entry->path()),
                   (status.permissions() & fs::perms::others_read) == fs::perms::none,
                   is_utf8(name) ? "" : "its name is not in UTF-8"};
  }
  return found;
}

}  // namespace

std::map<std::string, file_facts> walk_real_folder(const path& folder) {
  std::error_code problem;
  // One that has stopped short, as at a folder that has just gone, would drop the rest from the store.
  for (int tries_left = 3; tries_left > 0; --tries_left)
    if (auto found = walk_once(folder, problem); !problem) return found;
  throw storage_error{fmt::format("cannot list {}: {}", folder.string(), problem.message())};
}

std::set<step_number> spare_checkpoints(const trial_state& trial, const trial_config& config) {
  if (config.recovery.reaches_back() || config.keep_latest > 0) return {};
  std::set<step_number> spare;
  std::set<step_number> behind_no_scheduled;
  for (const auto& [step, record] : trial.checkpoints) {
    if (record.damaged) return {};
    if (record.scheduled()) spare.merge(behind_no_scheduled);
    behind_no_scheduled.insert(step);
  }
  for (const job_id& job : config.jobs())
    if (!job.trains())
      for (const step_number step : trial.owed(job)) spare.erase(step);
  const auto exported = trial.exports.find(layout::best_export);
  for (const score& gain : trial.gains)
    if (exported == trial.exports.end() || gain.step >= exported->second) spare.erase(gain.step);
  // An early stop or a rung may yet end the trial there.
  if (!trial.results.empty()) spare.erase(trial.results.back().step);
  for (const events::phase_began& next : trial.phases) {
    spare.erase(next.step);
    if (next.best) spare.erase(next.best->step);
  }
  return spare;
}

trial_config stored_trial_config(file_system& files, const path& run, trial_id trial) {
  return parse_trial_config(read_whole(files, run / layout::trial_config(trial)));
}

run_imager::run_imager(file_system& files, path directory, folder_walk walk, bool has_secrets)
    : files_{files}, directory_{std::move(directory)}, walk_{std::move(walk)}, has_secrets_{has_secrets} {}

std::set<trial_id> run_imager::read_on() {
  std::set<trial_id> changed;
  const auto apply = [&](const event& fact) {
    state_.apply(fact);
    if (moves_files(fact)) changed.insert(fact.trial.value_or(whole_run));
  };
  end_ = read_journal(files_, directory_ / layout::journal, apply, end_);
  return changed;
}

run_image run_imager::take(const store_commit& stored, bool is_hurried) {
  stored_ = &stored;
  is_hurried_ = is_hurried;
  image_ = {.run = journal_identity(files_, directory_ / layout::journal)};
  mismatches_.clear();
  bytes_held_ = 0;
  read_on();
  std::set<trial_id> changed{whole_run};
  for (const auto& [id, trial] : state_.trials) changed.insert(id);
  // The journal lets go of a file before that is removed. So if it has not moved meanwhile, it agrees with these.
  for (int tries_left = 200; !changed.empty(); changed = read_on()) {
    if (--tries_left == 0) throw storage_error{"the run changes faster than it can be read"};
    for (const trial_id id : changed) id == whole_run ? add_run_files() : add_trial_files(id);
  }
  if (!mismatches_.empty())
    throw storage_error{mismatches_.begin()->second + " is not the file that the journal lists"};
  // What the user's code writes may be newer than the checkpoint, as after any kill.
  for (const auto& [id, trial] : state_.trials) {
    for (const std::string& folder : {layout::own_files(id), layout::all_callbacks(id), layout::logs(id)})
      add_folder(folder, true);
    add_folder(layout::trial(id) + "/summaries", true);
  }
  add_folder(layout::outlets, true);
  image_.files[layout::journal] = {
      {std::to_string(end_.bytes)}, files_.open_for_reading(directory_ / layout::journal), end_.bytes};
  image_.is_whole = image_.left_out.empty();
  return std::exchange(image_, {});
}

void run_imager::add_run_files() {
  for (const char* folder : {layout::winner, layout::code, layout::fork}) {
    forget(folder);
    add_folder(folder, false);
  }
  add_file(layout::config, {}, false);
  if (!image_.files.contains(layout::config)) throw storage_error{(directory_ / layout::config).string() + " is gone"};
}

void run_imager::add_trial_files(trial_id id) {
  forget(layout::trial(id));
  add_file(layout::trial_config(id), {}, false);
  add_checkpoints(id);
  add_folder(layout::all_decodes(id), false);
  add_folder(layout::exports(id), false);
}

bool run_imager::is_stored(trial_id id, const checkpoint_record& record) const {
  return std::ranges::all_of(record.files, [&](const checkpoint_file& file) {
    const auto known = stored_->files.find(layout::checkpoint_file(id, file.name));
    return known != stored_->files.end() && known->second.stamp == file.hash;
  });
}

/// Those that the run needs go first, and the spare ones when there is time.
void run_imager::add_checkpoints(trial_id id) {
  const trial_state& trial = state_.trials.at(id);
  mismatches_.erase(id);
  image_.left_out.erase(id);
  if (const auto newest = trial.newest_whole()) image_.steps[id] = *newest;
  std::set<step_number> spare;
  if (image_.files.contains(layout::trial_config(id)) &&
      !std::ranges::all_of(trial.checkpoints, [&](const auto& saved) { return is_stored(id, saved.second); }))
    spare = spare_checkpoints(trial, stored_trial_config(files_, directory_, id));
  std::int64_t needed_bytes = 0;
  for (const auto& [step, record] : trial.checkpoints)
    if (!record.damaged && (!spare.contains(step) || is_stored(id, record))) needed_bytes += add_checkpoint(id, record);
  std::int64_t room = needed_bytes > 0 || is_hurried_ ? 0 : 256 << 20;
  for (const step_number step : std::views::reverse(spare)) {
    const checkpoint_record& record = trial.checkpoints.at(step);
    if (is_stored(id, record)) continue;
    if (room > 0) {
      room -= add_checkpoint(id, record);
    } else {
      image_.left_out[id].push_back(step);
    }
  }
}

std::int64_t run_imager::add_checkpoint(trial_id id, const checkpoint_record& record) {
  std::int64_t bytes = 0;
  for (const checkpoint_file& file : record.files) {
    const std::string name = layout::checkpoint_file(id, file.name);
    if (image_.files.contains(name)) continue;
    if (is_stored(id, {.files = {file}})) {
      image_.files[name] = {{file.hash}};
      continue;
    }
    // What this disk has lost, the store cannot be given.
    if (!files_.exists(directory_ / name)) continue;
    try {
      const std::shared_ptr<const readable_file> source = files_.open_for_reading(directory_ / name);
      // A step that is saved again has its new file a moment before the journal knows.
      if (!file.hash.empty() && safetensors_reader{files_, directory_ / name}.stored_checksum() != file.hash)
        mismatches_[id] = name;
      image_.files[name] = {{file.hash}, source, source->size()};
      bytes += source->size();
    } catch (const std::runtime_error&) {
      mismatches_[id] = name;
    }
  }
  return bytes;
}

void run_imager::add_folder(const std::string& folder, bool may_change) {
  for (const auto& [inner, facts] : walk_(directory_ / folder)) {
    const bool may_show_secrets = has_secrets_ && matches_pattern("trials/*/logs", folder) && inner.ends_with(".log");
    if (inner.ends_with(partial_suffix) || matches_pattern("*.attempt-*.partial", inner) || may_show_secrets) continue;
    if (facts.why_not.empty()) {
      add_file(folder + "/" + inner, facts, may_change);
    } else {
      image_.left_behind[folder + "/" + shown_as_utf8(inner)] = facts.why_not;
    }
  }
}

void run_imager::add_file(const std::string& name, const file_facts& facts, bool may_change) {
  constexpr std::int64_t largest_held = 1 << 20;
  constexpr std::int64_t most_held = 256 << 20;
  const auto known = stored_->files.find(name);
  if (known != stored_->files.end() && !facts.stamp.empty() && known->second.stamp == facts.stamp) {
    image_.files[name] = {facts};
    return;
  }
  std::shared_ptr<const readable_file> source;
  try {
    source = files_.open_for_reading(directory_ / name);
    // A small one may be written anew in every step.
    if (source->size() <= largest_held && bytes_held_ < most_held) {
      const auto held = std::make_shared<held_file>(*source);
      if (holds_keys(name, held->content())) {
        image_.left_behind[name] = "it holds a credential";
        return;
      }
      bytes_held_ += held->size();
      source = held;
    }
    image_.files[name] = {facts, source, source->size(), may_change};
  } catch (const storage_error& error) {
    if (!files_.exists(directory_ / name)) return;
    if (!may_change) throw;
    // If it was opened, it is being written anew at this moment.
    if (!source) image_.left_behind[name] = error.what();
    if (known != stored_->files.end()) image_.files[name] = {{known->second.stamp}};
  }
}

void run_imager::forget(const std::string& folder) {
  // '0' follows '/'.
  image_.files.erase(image_.files.lower_bound(folder + "/"), image_.files.lower_bound(folder + "0"));
}

}  // namespace troupe
