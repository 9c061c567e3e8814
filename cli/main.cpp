// troupe: the coordinator and the other subcommands. It does not link LibTorch.
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "cli/predict_options.hpp"
#include "cli/submit.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/core/base/descriptor.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/installation.hpp"

namespace troupe {
namespace {

constexpr const char* examples = R"(Examples:
  troupe run train.py
  troupe init demo && troupe run demo/config.toml
  troupe run train.py --dir runs/slow -- --lr 0.001
  troupe status runs/slow
  troupe compare runs/train runs/slow

Exit status: 0 finished, 1 failed or diverged, 2 bad usage, config or data, 3 not exact, 4 the store is behind,
5 another machine has taken the run up, 130 and 143 interrupted.)";

constexpr const char* share_help = "Print an address with a token, at which other users get the page too";

void add_set_option(CLI::App& command, config_arguments& config) {
  command.add_option("--set", config.assignments, "Override a key of the config")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
}

void add_config_options(CLI::App& command, config_arguments& config) {
  command.add_option("CONFIG", config.file, "A TOML config, or a Python script, whose own arguments go after --");
  command.add_option("-m", config.module, "Run a module, as `python -m` does")->type_name("MODULE");
  add_set_option(command, config);
}

/// Those that `troupe submit` has too.
void add_lasting_options(CLI::App& command, run_request& run) {
  command
      .add_option_function<std::string>(
          "--store", [&run](const std::string& url) { run.config.assignments.push_back("store=" + toml_value(url)); },
          "Keep the run there too, and go on from there on any machine")
      ->type_name("URL");
  command.add_flag("--trust-network", run.trust_network, "Let ranks span nodes; their gradients are not encrypted");
  command.add_flag_callback(
      "--as-it-was", [&run] { run.if_changed = on_changes::as_it_was; },
      "If the run's code or files have been edited, go on from its own copies");
  command
      .add_flag_callback(
          "--accept-changes", [&run] { run.if_changed = on_changes::accept; },
          "If its code, files or data have changed, go on with them as they are now")
      ->excludes("--as-it-was");
}

CLI::App* add_submit_command(CLI::App& app, submit_arguments& submit) {
  CLI::App* command =
      app.add_subcommand("submit", "Hand a run to Slurm or Kubernetes, which keeps it going until it ends");
  add_config_options(*command, submit.run.config);
  command->add_option("--dir", submit.run.directory, "The run directory [runs/<config name>]")->type_name("DIR");
  add_lasting_options(*command, submit.run);
  command->add_option("--to", submit.target, "")->capture_default_str()->check(CLI::IsMember({"slurm", "kubernetes"}));
  command->add_option("--gpus", submit.gpus, "On each machine")->check(CLI::Range(0, 64));
  command->add_option("--nodes", submit.nodes, "Machines")->capture_default_str()->check(CLI::Range(1, 4096));
  command->add_option("--slot-jobs", submit.slot_jobs, "For a sweep: up to so many jobs, each with --gpus")
      ->check(CLI::Range(1, 256));
  command->add_option("--save-secs", submit.save_secs, "How long the last save may take")
      ->capture_default_str()
      ->check(CLI::Range(1, 60'000));
  command->add_flag("--dry-run", submit.is_dry_run, "Print the job, and submit nothing");
  command->add_option("--image", submit.pod.image, "Kubernetes: one that has troupe, PyTorch and the store's package");
  command->add_option("--secret", submit.pod.secrets, "Kubernetes: a Secret whose keys become variables")
      ->allow_extra_args(false);
  command->add_option("--service-account", submit.pod.service_account, "Kubernetes: the pod's");
  command->add_option("--request", submit.requests, "Kubernetes: such as cpu=8,memory=64Gi")
      ->delimiter(',')
      ->allow_extra_args(false);
  command->allow_extras();
  command->footer(
      "Other options, after the script's name, go to sbatch or kubectl.\n\nExamples:\n"
      "  troupe submit train.py --gpus 8 --time 4:00:00 --partition gpu -- --lr 0.1\n"
      "  troupe submit train.py --to kubernetes --image IMAGE --store s3://bucket/name --gpus 1");
  return command;
}

CLI::App* add_replay_command(CLI::App& app, std::string& directory, replay_options& replay) {
  CLI::App* command = app.add_subcommand("replay", "Make a step of a run again, and say what happens in it");
  command->add_option("DIR", directory, "The run directory, which is only read")->required();
  command->add_option("--step", replay.step, "[the latest that went wrong]")->check(CLI::PositiveNumber);
  command->add_option("--trial", replay.trial, "Of a sweep");
  CLI::Option* debugger = command->add_flag("--pdb", replay.debugs, "Stop in the script as the step begins");
  command->add_option("--rank", replay.debugged_rank, "The one to stop in")
      ->needs(debugger)
      ->check(CLI::NonNegativeNumber);
  command->add_option("--save", replay.state_file, "Write the state before the step, and its batch, for torch.load")
      ->type_name("FILE")
      ->check(CLI::NonexistentPath);
  command->footer("Example:\n  troupe replay runs/train --step 1730 --pdb");
  return command;
}

/// What a submitted job runs, which is nothing for a user to type.
std::optional<int> run_in_batch_job(std::string_view name, const path& directory) {
  if (name == "slurm-job") return slurm_job_command(directory);
  if (name == "slurm-run") return slurm_run_command(directory);
  if (name == "slurm-node" || name == "slurm-slot") return slurm_node_command(directory, name == "slurm-slot");
  return std::nullopt;
}

void add_run_options(CLI::App& command, run_arguments& run) {
  add_lasting_options(command, run);
  command.add_option("--slots", run.slots, "Trainers to run at a time on this machine [the GPUs, or the cores]")
      ->check(CLI::Range(0, 4096));
  command.add_option("--listen", run.listen, "Take nodes at this address, and write DIR/join.toml")
      ->type_name("HOST:PORT");
  command.add_option("--jobs", run.jobs, "Only these jobs, e.g. trainer,evaler.test")
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--dashboard", run.dashboard_port, "Serve the live page on this loopback port; 0 picks one")
      ->type_name("PORT")
      ->check(CLI::Range(0, 65535));
  command.add_flag("--share", run.shares_dashboard, share_help)->needs("--dashboard");
  command.add_flag("--queue", run.queued, "Take turns at this machine's GPUs or cores with your other queued runs")
      ->excludes("--listen");
  command.add_flag("--detach", run.detached, "Return once the run is checked; it goes on without this terminal");
  command.add_flag("--verbose", run.verbose, "Show what the trainer prints");
}

/// Takes what follows `--` off the command line, so that a script gets it as it was typed.
std::vector<std::string> take_script_arguments(int& count, char** arguments) {
  if (count < 4 || !matches_any(arguments[1], {"run", "fork", "check", "verify", "submit"})) return {};
  char** const end = arguments + count;
  char** const mark = std::find(arguments + 3, end, std::string_view{"--"});
  if (mark == end) return {};
  count = static_cast<int>(mark - arguments);
  return {mark + 1, end};
}

/// A coordinator holds several for each worker.
void allow_many_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 1 << 16));
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

/// Replaces this process with the worker, for what only LibTorch can answer.
[[noreturn]] void hand_to_worker(char** arguments) {
  const path worker = worker_program(engine_kind::libtorch);
  std::signal(SIGPIPE, SIG_DFL);
  ::execv(worker.c_str(), arguments);
  throw std::runtime_error{"cannot start " + worker.string() + ": " + error_text()};
}

/// Replaces this process with the package's own test, which reads its arguments itself.
[[noreturn]] void hand_to_selftest(std::span<char*> given) {
  std::vector<std::string> words{default_python(), package_bootstrap(), "selftest", installed_file("troupe")};
  words.insert(words.end(), given.begin(), given.end());
  std::vector<char*> pointers(words.size() + 1);
  std::ranges::transform(words, pointers.begin(), [](std::string& word) { return word.data(); });
  std::signal(SIGPIPE, SIG_DFL);
  ::execvp(pointers.front(), pointers.data());
  throw input_error{"troupe selftest", "cannot start " + words.front() + ": " + error_text(),
                    "set TROUPE_PYTHON to a Python that has PyTorch"};
}

int dispatch(int count, char** arguments) {
  if (count > 1 && std::string_view{arguments[1]} == "selftest") hand_to_selftest({arguments + 2, arguments + count});
  if (const auto status = count == 3 ? run_in_batch_job(arguments[1], arguments[2]) : std::nullopt) return *status;
  CLI::App app{"Trains PyTorch models with evaluation beside training, rollback, and exact continuation.", "troupe"};
  app.require_subcommand(0, 1);
  bool version = false;
  app.add_flag("--version", version, "Name this troupe and its LibTorch");

  run_arguments run;
  run.config.script_arguments = take_script_arguments(count, arguments);
  CLI::App* run_app = app.add_subcommand("run", "Start a run, or continue the one in DIR");
  add_config_options(*run_app, run.config);
  run_app->add_option("--dir", run.directory, "The run directory [runs/<config name>]")->type_name("DIR");
  add_run_options(*run_app, run);
  run_app->footer(
      "Examples:\n  troupe run train.py -- --lr 0.1\n  troupe run net.toml\n  troupe run net.toml --set "
      "train.max_steps=20000\n  troupe run net.toml "
      "--jobs trainer");

  run_app->add_option("--unpack", run.code_url)->group("");

  submit_arguments submit{.run = run};
  const CLI::App* submit_app = add_submit_command(app, submit);

  std::string url;
  bool only_best = false;
  CLI::App* pull_app = app.add_subcommand("pull", "Fetch a run from its store");
  pull_app->add_option("URL", url, "The store")->required();
  pull_app->add_option("--dir", run.directory, "Where to put it [runs/NAME, or NAME-best]")->type_name("DIR");
  pull_app->add_flag("--best", only_best, "Only its best export");

  fork_request fork;
  CLI::App* fork_app = app.add_subcommand("fork", "Start a new run from a checkpoint of another");
  fork_app->add_option("RUN", fork.parent, "The run to start from, or its store, which is only read")->required();
  fork_app->add_option("--step", fork.step, "A kept checkpoint's step, best or last")->capture_default_str();
  fork_app->add_option("--trial", fork.trial, "Of a sweep [its best]");
  fork_app->add_option("--dir", run.directory, "The new run's directory")->type_name("NEW")->required();
  add_set_option(*fork_app, run.config);
  add_run_options(*fork_app, run);
  fork_app->footer(
      "Examples:\n  troupe fork runs/train --step best --dir runs/gentler -- --lr 0.001\n"
      "  troupe fork runs/net --step 4000 --dir runs/longer --set train.max_steps=20000");

  CLI::App* check_app =
      app.add_subcommand("check", "Validate a config, its data and its task, and say what a run would do");
  add_config_options(*check_app, run.config);

  int steps = 20;
  CLI::App* verify_app =
      app.add_subcommand("verify", "Check that training goes on exactly after a restart and a rollback");
  add_config_options(*verify_app, run.config);
  verify_app->add_option("--steps", steps, "How many to train")->capture_default_str()->check(CLI::Range(2, 100'000));

  app.add_subcommand("selftest", "Train and kill a small model on this machine's GPUs, and say what holds");

  bool as_json = false;
  CLI::App* status_app = app.add_subcommand("status", "Show a live, finished or killed run");
  status_app->add_option("DIR", run.directory, "The run directory, or its store")->required();
  CLI::Option* json_flag = status_app->add_flag("--json", as_json, "For scripts");
  bool with_curves = false;
  status_app->add_flag("--curves", with_curves, "Add every logged value and result")->needs(json_flag);
  status_app->footer("Example:\n  troupe status runs/net --json | jq '.trials[0].best'");

  std::string folder = "runs";
  CLI::App* list_app = app.add_subcommand("list", "List the runs in a folder, the latest first");
  list_app->add_option("FOLDER", folder, "Where to look")->capture_default_str();
  list_app->add_flag("--json", as_json, "For scripts");

  std::vector<std::string> compared;
  CLI::App* compare_app = app.add_subcommand("compare", "Show how runs differ, and the step at which they part");
  compare_app->add_option("RUN", compared, "Two or more run directories")->required()->expected(2, -1);
  compare_app->add_flag("--json", as_json, "For scripts");

  CLI::App* queue_app = app.add_subcommand("queue", "Show which queued runs hold this machine's slots, and which wait");
  queue_app->add_flag("--json", as_json, "For scripts");

  int port = 0;
  CLI::App* dashboard_app = app.add_subcommand("dashboard", "Serve a live, read-only page about runs, on loopback");
  dashboard_app->add_option("DIR", run.directory, "A run directory, or a folder of them")->required();
  dashboard_app->add_option("--port", port, "[a free one]")->check(CLI::Range(0, 65535));
  dashboard_app->add_flag("--share", run.shares_dashboard, share_help);
  dashboard_app->footer(
      "Example, from another machine:\n  ssh -L 8080:127.0.0.1:8080 HOST troupe dashboard runs/net --port 8080");

  CLI::App* stop_app = app.add_subcommand("stop", "Have a run save and stop, and wait until it has");
  stop_app->add_option("DIR", run.directory, "The run directory")->required();

  replay_options replay;
  const CLI::App* replay_app = add_replay_command(app, run.directory, replay);

  CLI::App* stacks_app = app.add_subcommand("stacks", "Show the line that each of a live run's processes is at");
  stacks_app->add_option("DIR", run.directory, "The run directory")->required();

  predict_request predict;
  const CLI::App* predict_app = add_predict_command(app, predict);

  node_arguments node;
  CLI::App* node_app = app.add_subcommand("node", "Offer this machine to a run");
  node_app->add_option("JOIN_FILE", node.join_file, "A copy of the run's join.toml")->required();
  node_app->add_option("--slots", node.slots, "Trainers to run at a time [the GPUs, or the cores]")
      ->check(CLI::Range(0, 4096));
  node_app->add_option("--dir", node.cache, "Where to cache files [~/.cache/troupe]")->type_name("CACHE");
  node_app->add_option("--cache-gib", node.cache_gib, "The cache's size limit")
      ->capture_default_str()
      ->check(CLI::Range(0.0, 1e6));
  node_app->add_flag("--fetch-all", node.fetches_all,
                     "Fetch checkpoints even if this machine can read the run directory");
  node_app->add_option("--name", node.name, "For `node = ...` in a config [the host name]");
  node_app->add_option("--labels", node.labels, "Likewise, e.g. gpu,big")
      ->type_name("LIST")
      ->delimiter(',')
      ->allow_extra_args(false);
  node_app->add_option("--patience", node.patience_secs, "Seconds to wait for the coordinator")
      ->capture_default_str()
      ->check(CLI::NonNegativeNumber);
  node_app->footer("Example:\n  troupe node join.toml --labels gpu");

  CLI::App* init_app = app.add_subcommand("init", "Write a small starter project that runs as it is");
  init_app->add_option("DIR", run.directory, "Where to write it")->required();
  bool as_module = false;
  init_app->add_flag("--script", "A script with a loop of its own, which is the default");
  init_app->add_flag("--module", as_module, "A module, which troupe's own loop trains")->excludes("--script");

  std::string word;
  bool of_libtorch = false;
  CLI::App* keys_app = app.add_subcommand("keys", "Explain the keys that --set and a config take");
  keys_app->add_option("WORD", word, "Only those that mention it");
  keys_app->add_flag("--libtorch", of_libtorch, "Those of modules, plugins and built-in tasks");
  keys_app->add_flag("--json", as_json, "For scripts");
  keys_app->footer("Example:\n  troupe keys rollback");

  // Only now, or the subcommands would inherit it.
  app.footer(examples);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? exit_done : exit_bad_input;
  }
  if (version && !has_libtorch_worker()) {
    print_result("troupe " TROUPE_VERSION " (scripts only)\n");
    return exit_done;
  }
  if (predict_app->parsed()) require_libtorch("`troupe predict`");
  if (version || predict_app->parsed()) hand_to_worker(arguments);
  if (verify_app->parsed()) return verify_command(run.config, steps);
  if (submit_app->parsed()) {
    submit.others = submit_app->remaining();
    return submit.target == "slurm" ? submit_to_slurm(submit) : submit_to_kubernetes(submit);
  }
  if (pull_app->parsed()) return pull_command(url, run.directory, only_best);
  run.is_in_batch_job = !run.code_url.empty();
  if (fork_app->parsed()) run.fork = fork;
  if (run_app->parsed() || fork_app->parsed()) return run_command(run);
  if (check_app->parsed()) return check_command(run.config);
  if (status_app->parsed()) return status_command(run.directory, as_json, with_curves);
  if (list_app->parsed()) return list_command(folder, as_json);
  if (compare_app->parsed()) return compare_command(compared, as_json);
  if (dashboard_app->parsed()) return dashboard_command(run.directory, port, run.shares_dashboard);
  if (queue_app->parsed()) return queue_command(as_json);
  if (stop_app->parsed()) return stop_command(run.directory);
  if (replay_app->parsed()) return replay_command(run.directory, replay);
  if (stacks_app->parsed()) return stacks_command(run.directory);
  if (keys_app->parsed()) return keys_command(word, of_libtorch, as_json);
  if (node_app->parsed()) return node_command(node);
  if (init_app->parsed()) return init_command(run.directory, as_module);
  print_line(app.help());
  return exit_bad_input;
}

}  // namespace
}  // namespace troupe

int main(int count, char** arguments) {
  // A closed pipe or a file size limit then comes as an error that can be handled.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  troupe::allow_many_descriptors();
  try {
    troupe::exit_now(troupe::dispatch(count, arguments));
  } catch (const std::exception& error) {
    troupe::exit_now(troupe::report_error(error));
  }
}
