#include <csignal>

#include "cli/exit_status.hpp"
#include "cli/submit.hpp"
#include "runtime/coordinator/batch/code_bundle.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/coordinator/startup/submitted_run.hpp"
#include "runtime/coordinator/store/store_writer.hpp"
#include "runtime/coordinator/store/stored_view.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/credential_shapes.hpp"
#include "runtime/core/config/outlet_config.hpp"
#include "runtime/platform/network/credentials.hpp"
#include "runtime/platform/process/command.hpp"

namespace troupe {
namespace {

/// In the pod, everything lies as it does below this command's folder.
std::string below_here(const path& file) {
  const path name =
      std::filesystem::absolute(file).lexically_normal().lexically_relative(std::filesystem::current_path());
  if (!stays_inside(name))
    throw input_error{file.string(), "only what is below this folder goes to the pod",
                      "submit from the project's top folder"};
  return name;
}

void refuse_secrets(const run_config& config) {
  const auto refuse = [](const std::string& key) {
    throw input_error{key, "this holds a credential, which anyone could read who may see the Job or the store",
                      "put it into a Kubernetes Secret, give --secret NAME, and write ${VARIABLE} here"};
  };
  json resolved = config.resolved();
  if (const json* variables = find_key(resolved, {"task", "env"})) {
    for (const auto& [name, value] : variables->items())
      if (const auto text = value.get<std::string>();
          holds_credential(text) || (names_credential(name) && !text.starts_with("${")))
        refuse("task.env." + name);
    resolved["task"].erase("env");
  }
  if (const std::optional<key_path> key = first_hidden_key(secret_store{}.hidden(resolved))) refuse(key_text(*key));
}

code_bundle bundle_for(const code_snapshot& code, const config_arguments& arguments) {
  code_bundle files;
  std::vector<std::string> settings;
  for (const auto& [file, content] : code.contents()) {
    const bool is_code = file.extension() == ".py";
    if (!(is_code ? holds_credential(content) : sets_credential(content))) {
      files[below_here(file)] = content;
      if (!is_code) settings.push_back(below_here(file));
    } else {
      print_warning(file.string() + " holds a credential, and so does not go to the pod");
    }
  }
  if (!settings.empty()) print_line("these go to the pod with the code: " + abridged(joined(settings), 1000));
  if (arguments.file.ends_with(".py") && !files.contains(below_here(arguments.file)))
    throw input_error{arguments.file, "there is no such script to send",
                      "check its name, and keep credentials out of it"};
  if (const std::optional<std::string> text = with_text(arguments).text) files[below_here(arguments.file)] = *text;
  return files;
}

std::vector<std::string> pod_arguments(const run_request& request, const std::string& store, const std::string& key) {
  const config_arguments& config = request.config;
  std::vector<std::string> words{"run", "--unpack=" + store + "/" + key, "--dir=run"};
  words.push_back(request.if_changed == on_changes::accept ? "--accept-changes" : "--as-it-was");
  for (const std::string& assignment : config.assignments) words.push_back("--set=" + assignment);
  if (config.module.empty()) {
    words.push_back("./" + below_here(config.file));
  } else {
    words.insert(words.end(), {"-m", config.module});
  }
  if (!config.script_arguments.empty()) words.emplace_back("--");
  words.insert(words.end(), config.script_arguments.begin(), config.script_arguments.end());
  return words;
}

}  // namespace

int submit_to_kubernetes(const submit_arguments& arguments) {
  const run_config config = load_config(arguments.run.config, std::nullopt);
  const std::string url = with_set_variables(outlets_in(config.document()).store, "store");
  if (url.empty())
    throw input_error{"--to kubernetes", "a pod's disk goes with the pod", "add --store s3://bucket/name"};
  if (arguments.pod.image.empty())
    throw input_error{"--to kubernetes", "a pod needs an image",
                      "add --image, for one that has troupe, PyTorch and the store's package"};
  if (arguments.nodes > 1 || arguments.slot_jobs > 1 || !arguments.run.directory.empty())
    throw input_error{"--to kubernetes", "a run is one pod, and lives in its store",
                      "leave out --nodes, --slot-jobs and --dir"};
  refuse_secrets(config);
  pod_wishes pod = arguments.pod;
  pod.gpus = arguments.gpus;
  pod.save_secs = arguments.save_secs;
  for (const std::string& wish : arguments.requests) {
    const std::vector<std::string> parts = split(wish, '=');
    if (parts.size() != 2)
      throw input_error{"--request", quoted_value(wish) + " is not NAME=AMOUNT", "write cpu=8,memory=64Gi"};
    pod.requests[parts[0]] = parts[1];
  }
  const code_snapshot snapshot = snapshot_for_later(config);
  const std::string code = packed(bundle_for(snapshot, arguments.run.config));
  fsspec_store store{url, std::make_shared<outlet_helper>(python_choice::usual())};
  const json job =
      kubernetes_job(store.url(), pod, pod_arguments(arguments.run, store.url(), bundle_key(code)),
                     {exit_failed, exit_bad_input, exit_not_exact, exit_overtaken}, {exit_for_signal(SIGTERM)});
  if (arguments.is_dry_run) {
    print_result(to_text(job, 2) + "\n");
    return exit_done;
  }
  check_code_against_store(config, snapshot, arguments.run.if_changed);
  asking_store(url, [&] {
    check_store(store, random_token());
    store.put(bundle_key(code), code);
  });
  std::vector<std::string> command{"kubectl", "create", "--filename=-"};
  command.insert(command.end(), arguments.others.begin(), arguments.others.end());
  const std::string name = job.at("metadata").at("name");
  std::string deletion = "`kubectl delete job " + name;
  for (const std::string& word : arguments.others) deletion += " " + shell_word(word);
  if (const command_result done = run_command_line(command, to_text(job)); !done.success)
    throw input_error{"kubectl", done.output, "mend that; to submit a run again, first " + deletion + "`"};
  print_result(fmt::format("{}: Kubernetes Job {}\n", store.url(), name));
  print_line(fmt::format("its code is pinned; see `troupe status {}`; {}` saves and stops it", shell_word(store.url()),
                         deletion));
  return exit_done;
}

void unpack_in_pod(const std::string& url) {
  const std::size_t split_at = url.rfind("/code/");
  if (split_at == std::string::npos) throw input_error{"--unpack", "this is no URL of code", "use `troupe submit`"};
  fsspec_store store{url.substr(0, split_at), std::make_shared<outlet_helper>(python_choice::usual())};
  const std::string key = url.substr(split_at + 1);
  for (const auto& [name, content] : unpacked(asking_store(url, [&] { return store.get(key); }).value_or(""), key)) {
    const path file = std::filesystem::absolute(name);
    if (real_file_system().exists(file) && read_whole(real_file_system(), file) != content)
      throw input_error{file.string(), "the submitted code would replace this", "run it in an empty folder"};
    make_directories(real_file_system(), file.parent_path());
    write_atomically(real_file_system(), file, content);
  }
}

}  // namespace troupe
