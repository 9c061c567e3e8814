#include "runtime/coordinator/startup/stored_run.hpp"

#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/coordinator/startup/run_opening.hpp"
#include "runtime/coordinator/store/store_state.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/outlet_config.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/platform/network/credentials.hpp"

namespace troupe {
namespace {

/// Returns where it is now. The lock stays, and so do the files of the batch job that this command is in.
path move_run_aside(file_system& files, const path& directory) {
  path aside = directory.string() + ".superseded";
  for (int number = 2; files.exists(aside); ++number)
    aside = fmt::format("{}.superseded-{}", directory.string(), number);
  files.make_directory(aside);
  for (const std::string& name : files.list(directory))
    if (!matches_any(name, {run_lock::file_name, layout::batch, "lost+found"}))
      files.rename(directory / name, aside / name);
  return aside;
}

}  // namespace

void install_fetched(file_system& files, const path& directory) {
  const path folder = fetching_folder(directory);
  std::vector<std::string> names = files.list(folder);
  std::ranges::stable_partition(names, [](const std::string& name) { return name != layout::journal; });
  // So that a later command knows which of the names are this one's.
  write_atomically(files, folder / ".moving", joined(names, "\n"));
  for (const std::string& name : names) publish(files, folder / name, directory / name);
  files.remove(folder);
}

void clear_for_fetching(file_system& files, const path& directory) {
  const path folder = fetching_folder(directory);
  if (files.exists(folder / ".moving") && !files.exists(directory / layout::journal))
    for (const std::string& name : split(read_whole(files, folder / ".moving"), '\n'))
      if (!name.empty() && stays_inside(name)) files.remove(directory / name);
  files.remove(folder);
  if (stored_config(files, directory))
    throw input_error{directory.string(), "this directory holds a run already", "choose a new one with --dir"};
}

std::unique_ptr<stored_run> stored_run::of(const run_request& request) {
  const outlet_config outlets = outlets_in(written_config(request.config, request.fork.has_value()));
  if (outlets.store.empty()) return nullptr;
  return std::make_unique<stored_run>(
      with_set_variables(outlets.store, "store"),
      request.fork ? python_choice::usual() : python_choice::of(load_config(request.config, std::nullopt).first()),
      outlets.store_timeout_secs);
}

stored_run::stored_run(const std::string& url, const python_choice& python, double patience_secs)
    : helper_{std::make_shared<outlet_helper>(python)},
      // Its library has to be imported first.
      store_{url, helper_},
      patience_secs_{patience_secs},
      token_{random_token()} {
  asking_store(store_.url(), [&] {
    check_store(store_, token_);
    found_ = latest_commit(store_);
  });
  store_.set_patience(patience_secs);
}

chosen_directory stored_run::take_up(const run_request& request) {
  if (!found_) return directory_for(request);
  file_system& files = real_file_system();
  const std::string run = found_->run;
  const auto is_the_run = [&](const path& place) { return journal_identity(files, place / layout::journal) == run; };
  const path directory = directory_holding(request, is_the_run);
  const path journal = directory / layout::journal;
  const run_lock lock{directory};
  if (is_the_run(directory) && begins_with(files, journal, found_->files.at(layout::journal)))
    return {directory, asking_store(url(), [&] { return fetch_missing(directory); })};

  std::string notice;
  if (is_the_run(directory)) {
    notice = fmt::format("the run has gone on elsewhere, so what was here is now in {}\n",
                         move_run_aside(files, directory).string());
  } else if (files.exists(journal) && stored_config(files, directory)) {
    throw input_error{directory.string(), "this is not the run that " + url() + " holds",
                      "choose a new directory with --dir to take that run up, or another store for this one"};
  }
  clear_for_fetching(files, directory);
  return {directory, notice + asking_store(url(), [&] { return fetch_into(directory); })};
}

/// What this disk has lost, as to a purge, would otherwise be removed from the store too.
std::string stored_run::fetch_missing(const path& directory) {
  file_system& files = real_file_system();
  const std::optional<earlier_run> here =
      files.exists(directory / layout::config) ? earlier_run::in(directory) : std::nullopt;
  std::set<std::string> listed;
  for (const auto& [id, trial] : here ? here->state().trials : decltype(run_state::trials){})
    for (const std::string_view name : trial.files_in_use()) listed.insert(layout::checkpoint_file(id, name));
  const store_commit& commit = found_.value();
  // Otherwise the run itself may have removed it since.
  const bool is_level =
      commit.files.at(layout::journal).bytes() == files.open_for_reading(directory / layout::journal)->size();
  std::set<std::string> missing;
  for (const auto& [name, file] : commit.files)
    if ((is_level || listed.contains(name) || name == layout::config || name.starts_with(layout::code)) &&
        !files.exists(directory / name))
      missing.insert(name);
  if (missing.empty()) return {};
  const auto run =
      run_fetcher{store_, files, directory}.fetch([&](const std::string& name) { return missing.contains(name); });
  if (run) damaged_pieces_ = run->damaged_pieces;
  std::erase_if(missing, [&](const std::string& name) { return !files.exists(directory / name); });
  return missing.empty() ? ""
                         : fmt::format("fetched what was missing here from {}: {}", url(),
                                       abridged(joined({missing.begin(), missing.end()}), 300));
}

std::string stored_run::fetch_into(const path& directory) {
  run_fetcher fetcher{store_, real_file_system(), fetching_folder(directory)};
  const auto fetch_all = [&] { return fetcher.fetch([](const std::string& /*name*/) { return true; }); };
  std::optional<fetched_run> run;
  try {
    run = fetch_all();
  } catch (const store_moves_on&) {
    // That stops its writer.
    const store_writer claimed{store_, found_.value().run, token_};
    run = fetch_all();
  }
  if (!run) throw outlet_error{"the run in it has been removed"};
  std::string notice = fmt::format("fetched the run from {}, as it was {} ago", url(),
                                   time_span(std::max(0.0, unix_time() - run->commit.time)));
  for (const std::string& name : run->damaged_files) {
    if (!can_do_without(name))
      throw damaged_file{fmt::format(
          "{}: its copy of {} is damaged\n  fix: restore the objects in pieces/ from the "
          "bucket's versions; or to go on without, fetch the rest with `troupe pull`, and continue that directory",
          url(), name)};
    notice += fmt::format("\nwarning: the store's copy of {} is damaged, so the run goes on without", name);
  }
  install_fetched(real_file_system(), directory);
  found_ = run->commit;
  damaged_pieces_ = run->damaged_pieces;
  return notice;
}

bool stored_run::has_all_of(const path& directory) const {
  const std::optional<store_state> state = store_state::of(directory);
  return found_ && found_->is_last && found_->left_out.empty() && damaged_pieces_.empty() && state &&
         state->url == url() && state->is_current(directory) &&
         found_->files.at(layout::journal).bytes() ==
             real_file_system().open_for_reading(directory / layout::journal)->size();
}

store_writer& stored_run::claim(const path& directory) {
  if (!writer_)
    asking_store(url(), [&] {
      writer_.emplace(store_, journal_identity(real_file_system(), directory / layout::journal), token_ + "-writer",
                      damaged_pieces_);
    });
  return writer_.value();
}

}  // namespace troupe
