#include "runtime/coordinator/store/stored_view.hpp"

#include "runtime/coordinator/store/store_state.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

run_fetcher::choice files_for(view_needs needs) {
  return [needs](const std::string& name) {
    const std::vector<std::string> parts = split(name, '/');
    const std::string in_trial = parts.size() > 2 && parts[0] == "trials" ? parts[2] : "";
    if (name == layout::journal || name == layout::config) return true;
    if (needs == view_needs::code)
      return parts[0] == layout::code || in_trial == layout::config || matches_pattern("trials/*/logs/steps/*", name);
    return needs == view_needs::logs_and_decodes &&
           (in_trial == "decodes" || (in_trial == "logs" && name.ends_with(".log")));
  };
}

stored_view::stored_view(const std::string& url, const run_fetcher::choice& wanted, bool may_be_many,
                         const python_choice& python)
    : helper_{std::make_shared<outlet_helper>(python)}, top_{url, helper_}, may_be_many_{may_be_many} {
  refresh(wanted);
}

void stored_view::refresh(const run_fetcher::choice& wanted) {
  constexpr std::size_t most_runs = 1000;
  asking_store(top_.url(), [&] {
    if (fetch("", wanted)) return;
    if (!may_be_many_ && !top_.list("code").empty())
      throw input_error{top_.url(), "a run has been submitted, and its pod has not yet begun it",
                        "see `kubectl get pods`"};
    const std::vector<std::string> names = may_be_many_ ? top_.list("") : std::vector<std::string>{};
    if (names.size() > most_runs)
      throw input_error{top_.url(), fmt::format("it has over {} entries", most_runs), "name a folder that holds fewer"};
    if (std::ranges::count_if(names,
                              [&](const std::string& name) { return stays_inside(name) && fetch(name, wanted); }) == 0)
      throw input_error{top_.url(), "there is no run in this store",
                        "name the URL that `troupe run --store` was given"};
  });
}

bool stored_view::fetch(const std::string& name, const run_fetcher::choice& wanted) {
  const std::string url = name.empty() ? top_.url() : top_.url() + "/" + name;
  viewed_run& run = runs_.try_emplace(name, url, helper_, name.empty() ? folder() : folder() / name).first->second;
  const std::optional<fetched_run> fetched = run.fetcher.fetch(wanted);
  if (!fetched) return false;
  for (const char* needed : {layout::journal, layout::config})
    if (fetched->damaged_files.contains(needed))
      throw damaged_file{fmt::format("{}: its copy of {} is damaged", url, needed)};
  const store_commit& commit = fetched->commit;
  store_state{.url = url, .time = commit.time, .is_view = true, .is_live = commit.is_live(unix_time())}.save(
      run.folder);
  return true;
}

}  // namespace troupe
