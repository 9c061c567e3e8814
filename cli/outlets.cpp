#include "cli/outlets.hpp"

#include <csignal>

#include "cli/exit_status.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/outlet_config.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

namespace {

std::vector<std::string> notify_urls_of(const outlet_config& config) {
  std::vector<std::string> urls = config.notify_urls ? *config.notify_urls : standing_defaults::load().notify_urls;
  for (std::string& url : urls) url = with_set_variables(url, "notify.urls");
  return urls;
}

}  // namespace

void tell_of_error(const run_request& request, const path& directory, const std::string& text) try {
  const config_document document = written_config(request.config, request.fork.has_value());
  std::vector<std::string> urls = notify_urls_of(outlets_in(document));
  if (urls.empty()) return;
  secret_store secrets;
  secrets.learn(document.tree());
  const python_choice python =
      request.fork ? python_choice::usual() : python_choice::of(load_config(request.config, std::nullopt).first());
  notifier{std::move(urls), python, directory}.tell_of_error(abridged(secrets.masked(text), 2000));
} catch (const std::runtime_error& error) {
  print_warning(std::string{"no notice of this could be sent: "} + error.what());
}

run_outlets::run_outlets(const run_plan& plan, stored_run* store) : store_{store} {
  const outlet_config config = outlets_in(plan.config.document());
  const auto python = [&] { return python_choice::of(plan.config.first()); };
  if (auto urls = notify_urls_of(config); !urls.empty()) notices_.emplace(std::move(urls), python(), plan.directory);
  for (const auto& [kind, place] :
       {std::pair<std::string, std::string>{"mlflow", config.mlflow}, {"wandb", config.wandb}})
    if (!place.empty())
      trackers_.emplace_back(kind, with_set_variables(place, "track." + kind), python(), plan.directory);
}

void run_outlets::begin(const run_plan& plan, const std::vector<event>& opening) {
  const auto warn = [secrets = plan.secrets](const std::string& text) { print_warning(secrets.masked(text)); };
  if (notices_) {
    const auto last_seq = [&] {
      return read_journal(real_file_system(), plan.directory / layout::journal, [](const event& /*fact*/) {}).last_seq;
    };
    notices_->begin(opening.empty() ? last_seq() : opening.front().seq - 1);
    others_.emplace_back(*notices_, warn);
  }
  for (tracker& each : trackers_) others_.emplace_back(each, warn);
  if (store_ == nullptr || (opening.empty() && others_.empty() && store_->has_all_of(plan.directory))) return;
  mirror_.emplace(
      store_->claim(plan.directory), store_->url(), plan.directory, plan.secrets.guards_any(),
      [is_running = !opening.empty()] {
        if (is_running) ::kill(::getpid(), SIGTERM);
      },
      warn);
  mirroring_.emplace(*mirror_, warn);
}

void run_outlets::on(const event& fact) {
  if (mirroring_) mirroring_->on(fact);
  for (subscription& each : others_) each.on(fact);
}

int run_outlets::finish_store(int status, bool is_interrupted) {
  if (!mirror_) return status;
  if (is_interrupted && mirror_->hurry()) store_->cut_off();
  const bool is_whole = mirroring_.value().finish(store_->patience_secs());
  if (mirror_->is_overtaken()) {
    print_line("error: a later command has taken up the run in " + store_->url() +
               ", so this one has stopped, and has left the store alone");
    return exit_overtaken;
  }
  if (is_whole) return status;
  const std::string text = store_->url() +
                           " is behind, so only this machine has all of the run\n"
                           "  fix: once the store works, run the same command here to catch up";
  print_line("error: " + text);
  if (notices_) notices_->add_postscript("\n" + text);
  return status == exit_done ? exit_store_is_behind : status;
}

int run_outlets::finish(int status, bool is_interrupted) {
  constexpr double patience_secs = 10;
  const int with_store = finish_store(status, is_interrupted);
  // The later command tells of the run from here on.
  if (with_store == exit_overtaken) return with_store;
  for (subscription& each : others_)
    if (!each.finish(patience_secs)) print_warning("a notice or a tracker is behind; the same command catches up");
  // So that no other machine tells of the same again.
  if (mirroring_ && !others_.empty() && with_store == status) mirroring_->finish(0);
  return with_store;
}

}  // namespace troupe
