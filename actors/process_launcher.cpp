#include "actors/process_launcher.hpp"

#include <caf/send.hpp>

#include <fstream>

#include "actors/worker_link.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/installation.hpp"

namespace troupe {
namespace {

std::uintmax_t size_of_file(const path& file) {
  std::error_code absent;
  const std::uintmax_t size = std::filesystem::file_size(file, absent);
  return absent ? 0 : size;
}

std::string last_words(const path& log, std::uintmax_t start) {
  constexpr std::uintmax_t most = 1500;
  const std::uintmax_t size = size_of_file(log);
  if (size <= start) return {};
  std::string text(std::min(most, size - start), '\0');
  std::ifstream{log}.seekg(static_cast<std::streamoff>(size - text.size())).read(text.data(), std::ssize(text));
  return std::string{trimmed(text)};
}

}  // namespace

void process_launcher::listen(descriptor socket, const credentials& own, const run_plan& plan,
                              const worker_pool_actor& pool, const scheduler_actor& scheduler) {
  const auto tell_both = [pool, scheduler](const auto& news) {
    caf::anon_send(scheduler, news);
    caf::anon_send(pool, news);
  };
  const std::scoped_lock lock{hub_mutex_};
  hub_.emplace(
      std::move(socket), own, plan,
      node_hub::handlers{.on_joined = tell_both,
                         .on_leaving = [pool](const node_leaving& news) { caf::anon_send(pool, news); },
                         .on_lost = tell_both,
                         .on_link = [this, pool](descriptor link) { offer_pool(system_, pool, std::move(link)); },
                         .on_exit = [this, pool](const process_exited& exit) { report_exit(pool, exit); }});
}

void process_launcher::stop_listening(bool over) {
  const std::scoped_lock lock{hub_mutex_};
  if (hub_ && over) hub_->dismiss_nodes();
  hub_.reset();
}

void process_launcher::launch(worker_id worker, const std::string& node, engine_kind engine,
                              const worker_pool_actor& pool) {
  {
    const std::scoped_lock lock{mutex_};
    children_[worker] = {};
  }
  if (node == local_node) return launch_here(worker, engine, pool);
  const std::scoped_lock lock{hub_mutex_};
  if (hub_) hub_->launch(worker, node, engine);
}

void process_launcher::launch_here(worker_id worker, engine_kind engine, const worker_pool_actor& pool) {
  const auto on_end = [this, worker, pool](const process_end& end) {
    report_exit(pool, {worker, "its process " + end.text});
  };
  try {
    auto [ours, theirs] = socket_pair();
    offer_pool(system_, pool, std::move(ours));
    std::vector<std::string> command{worker_program(engine), "serve", std::to_string(worker),
                                     std::to_string(::getpid())};
    if (engine == engine_kind::libtorch && python_is_early_) command.emplace_back("--python");
    process_spec spec{.command = std::move(command), .channel = std::move(theirs), .is_worker = true};
    if (engine == engine_kind::script) spec.fork_requests = forks_.requests();
    const std::scoped_lock lock{mutex_};
    children_.at(worker).ticket = processes_.start(std::move(spec), on_end);
  } catch (const link_error& error) {
    on_end({false, std::string{"could not be started: "} + error.what()});
  }
}

void process_launcher::kill(worker_id worker) {
  {
    const std::scoped_lock lock{mutex_};
    if (const auto found = children_.find(worker); found != children_.end() && found->second.ticket)
      return processes_.kill(*found->second.ticket);
  }
  const std::scoped_lock lock{hub_mutex_};
  if (hub_) hub_->kill(worker);
}

void process_launcher::assign(worker_id worker, const hire_worker& job) {
  {
    const std::scoped_lock lock{mutex_};
    const auto found = children_.find(worker);
    if (found == children_.end()) return;
    found->second = {found->second.ticket, job.log_file, size_of_file(job.log_file)};
    if (found->second.ticket) return;
  }
  const std::scoped_lock lock{hub_mutex_};
  if (hub_) hub_->assign(worker, job);
}

void process_launcher::report_exit(const worker_pool_actor& pool, process_exited exit) {
  std::unique_lock lock{mutex_};
  const child gone = take_entry(children_, exit.worker);
  lock.unlock();
  if (const std::string words = last_words(gone.log, gone.log_start); !words.empty() && !exit.with_its_node)
    exit.reason += "; its log ends:\n" + words;
  caf::anon_send(pool, std::move(exit));
}

}  // namespace troupe
