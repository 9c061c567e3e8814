#include <boost/regex.hpp>

#include "cli/exit_status.hpp"
#include "cli/submit.hpp"
#include "runtime/coordinator/batch/job_record.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/coordinator/startup/run_choice.hpp"
#include "runtime/coordinator/startup/submitted_run.hpp"
#include "runtime/coordinator/store/store_state.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/outlet_config.hpp"
#include "runtime/core/journal/journal.hpp"
#include "runtime/core/storage/run_lock.hpp"
#include "runtime/platform/network/credentials.hpp"
#include "runtime/platform/process/installation.hpp"

namespace troupe {
namespace {

using word_list = std::vector<std::string>;

void check_wishes(const submit_arguments& arguments, const run_config& config, const word_list& passed) {
  const auto refuse = [](const std::string& option, const char* what, const char* fix) {
    throw input_error{option, what, fix};
  };
  for (const std::string& option : passed) {
    if (matches_any(option, {"--signal*", "--array*", "-a", "--wrap*", "--no-requeue", "--job-name*", "-J*", "--chdir*",
                             "-D*", "--clusters*", "-M*", "--wait", "-W", "--test-only"}))
      refuse(option, "troupe cannot follow a job that has this", "leave it out; the job is named after its directory");
    if (matches_any(option, {"-N*", "--nodes*"}))
      refuse(option, "troupe has to know the machines", "write --nodes N in the command");
  }
  if (!arguments.pod.image.empty() || !arguments.pod.secrets.empty() || !arguments.pod.service_account.empty() ||
      !arguments.requests.empty())
    refuse("--image", "this and a pod's other options are for Kubernetes", "add --to kubernetes, or leave them out");
  if (arguments.slot_jobs > 1 && (!config.sweep() || arguments.nodes > 1))
    refuse("--slot-jobs", "this is for a sweep whose trials each fit on one machine", "leave it out, or --nodes");
  const int slots = config.first().train.slots();
  if (arguments.gpus > 0 && slots > arguments.gpus * (arguments.run.trust_network ? arguments.nodes : 1))
    throw input_error{
        "--gpus", fmt::format("a trainer needs {}, and a machine has {}", counted(slots, "GPU"), arguments.gpus),
        "raise it; or let ranks span machines with --nodes and --trust-network, which does not encrypt them"};
}

/// The part that all of a run's jobs have. Later options win over earlier ones.
word_list common_options(const submit_arguments& arguments, const path& directory, const word_list& passed) {
  const std::string folder = boost::regex_replace((directory / layout::batch).string(), boost::regex{"%"}, "%%");
  word_list options{fmt::format("--nodes={}", arguments.nodes), "--ntasks-per-node=1", "--output=" + folder + "/%j.out",
                    "--open-mode=append", "--chdir=" + std::filesystem::current_path().string()};
  if (arguments.gpus > 0) options.push_back(fmt::format("--gpus-per-node={}", arguments.gpus));
  options.insert(options.end(), passed.begin(), passed.end());
  return options;
}

word_list with_more(word_list options, const word_list& more) {
  options.insert(options.end(), more.begin(), more.end());
  return options;
}

int starts_of(const path& directory) {
  int starts = 0;
  read_journal(real_file_system(), directory / layout::journal,
               [&](const event& fact) { starts += fact.as<events::run_started>() != nullptr ? 1 : 0; });
  return starts;
}

}  // namespace

std::string batch_script(const word_list& arguments) {
  std::string script = "#!/bin/sh\nexec " + shell_word(installed_file("troupe"));
  for (const std::string& word : arguments) script += " " + shell_word(word);
  return script + "\n";
}

int submit_to_slurm(const submit_arguments& arguments) {
  // Slurm may warn up to a minute early, and requeueing takes a moment.
  constexpr int spare_secs = 30;
  const run_request& request = arguments.run;
  const auto [given, notice] = directory_for(request, true);
  const path directory = std::filesystem::absolute(given).lexically_normal();
  refuse_if_with_job(directory);
  const std::optional<earlier_run> earlier = earlier_run::in(directory);
  const run_config config = load_config(request.config, earlier ? std::optional{earlier->stored()} : std::nullopt);
  const word_list passed = with_more(standing_defaults::load().submit_options, arguments.others);
  check_wishes(arguments, config, passed);
  const word_list changed = earlier ? earlier->changes_to_accept(config, request.if_changed) : word_list{};
  const std::optional<store_state> store = store_state::of(directory);
  const bool is_stored = !config.resolved().contains("store") || (store && store->is_current(directory));
  if (earlier && earlier->check_config(config) && changed.empty() && is_stored) {
    print_line(given.string() + " has already finished, so no job is needed; see `troupe status`");
    return exit_done;
  }
  const code_snapshot code = snapshot_for_later(config);
  if (const auto* script = std::get_if<script_config>(&config.first().engine_config);
      script != nullptr && !script->file.empty() && !code.contents().contains(script->file) && changed.empty())
    throw input_error{script->file, "there is no such script", "check its name"};

  const std::string name =
      fmt::format("{}-{}", boost::regex_replace(directory.filename().string(), boost::regex{"[^\\w.-]"}, "_"),
                  random_token().substr(0, 6));
  const word_list common = common_options(arguments, directory, passed);
  const int warning_secs = arguments.save_secs + spare_secs;
  const word_list options =
      with_more(common, {"--job-name=" + name, "--requeue", fmt::format("--signal=B:USR1@{}", warning_secs)});
  const std::string script = batch_script({"slurm-job", directory});
  if (arguments.is_dry_run) {
    std::string command = "sbatch";
    for (const std::string& option : options) command += " \\\n  " + shell_word(option);
    print_result(command + " <<'END'\n" + script + "END\n");
    return exit_done;
  }

  if (!earlier) check_code_against_store(config, code, request.if_changed);
  const run_lock lock{directory};
  refuse_if_with_job(directory);
  submitted_run submitted{.folder = std::filesystem::current_path(),
                          .config = with_text(request.config),
                          .trust_network = request.trust_network,
                          .accepts_changes = request.if_changed == on_changes::accept,
                          .starts_before = earlier ? starts_of(directory) : 0,
                          .nodes = arguments.nodes,
                          .gpus = arguments.gpus,
                          .slot_jobs = arguments.slot_jobs,
                          .slots_a_trial = config.first().train.slots(),
                          .save_secs = arguments.save_secs,
                          .slot_options = with_more(common, {"--job-name=" + name + "-slot", "--no-requeue",
                                                             fmt::format("--signal=B:TERM@{}", warning_secs)})};
  for (const char* earlier_jobs : {queued_job::file_name, job_progress::file_name})
    real_file_system().remove(directory / layout::batch / earlier_jobs);
  submitted.save(directory, code);
  const queued_job queued{.id = slurm::submit(options, script), .name = name};
  save_batch_record(directory, queued);
  if (!notice.empty()) print_line(notice);
  print_result(fmt::format("{}: Slurm job {}\n", given.string(), queued.id));
  print_line(fmt::format("its code is pinned; see `troupe status {0}`, `troupe stop {0}`, and {1}/{2}/{3}.out",
                         shell_word(given), given.string(), layout::batch, queued.id));
  return exit_done;
}

}  // namespace troupe
