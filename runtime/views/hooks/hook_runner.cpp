#include "runtime/views/hooks/hook_runner.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_queued = 1000;

/// A file rather than a pipe, so that a hook that never reads cannot block the writer.
descriptor file_holding(const std::string& text) {
  descriptor file{::memfd_create("event", MFD_CLOEXEC)};
  return file && ::pwrite(file.get(), text.data(), text.size(), 0) == std::ssize(text) ? std::move(file) : descriptor{};
}

std::string name_of(const hook_config& hook) {
  return fmt::format("the {} hook {}", hook.on, quoted_value(hook.command.front()));
}

}  // namespace

hook_runner::hook_runner(const std::vector<hook_config>& hooks, process_table& processes, path log,
                         std::function<void(const std::string&)> warn)
    : processes_{processes}, log_{std::move(log)}, warn_{std::move(warn)} {
  for (const hook_config& config : hooks) hooks_.push_back({.config = config});
}

void hook_runner::on(const event& fact) {
  const std::scoped_lock lock{mutex_};
  for (hook& each : hooks_) {
    if (each.config.on != fact.name()) continue;
    if (each.queued.size() == most_queued) {
      if (!each.warned_of_overflow)
        warn_(fmt::format("{} is {} events behind, and misses those that come while it is", name_of(each.config),
                          most_queued));
      each.warned_of_overflow = true;
      continue;
    }
    each.queued.push_back(to_text(event_to_json(fact)) + "\n");
    if (each.queued.size() == 1) start_first(each);
  }
}

void hook_runner::start_first(hook& next) {
  processes_.start({.command = next.config.command,
                    .directory = next.config.directory,
                    .output = log_,
                    .input = file_holding(next.queued.front()),
                    .timeout = from_seconds(next.config.timeout_secs)},
                   [this, &next](const process_end& end) { on_end(next, end); });
}

void hook_runner::on_end(hook& ended, const process_end& end) {
  const std::scoped_lock lock{mutex_};
  if (!end.success && ended.last_failure != end.text)
    warn_(fmt::format("{} {}; its output is in {}", name_of(ended.config), end.text, log_.string()));
  if (!end.success) ended.last_failure = end.text;
  ended.queued.pop_front();
  if (!ended.queued.empty()) start_first(ended);
  drained_.notify_all();
}

void hook_runner::finish() {
  std::unique_lock lock{mutex_};
  double longest = 0;
  for (const hook& each : hooks_) longest = std::max(longest, each.queued.empty() ? 0 : each.config.timeout_secs);
  drained_.wait_for(lock, from_seconds(longest), [this] {
    return std::ranges::all_of(hooks_, [](const hook& each) { return each.queued.empty(); });
  });
  for (const hook& each : hooks_)
    if (!each.queued.empty())
      warn_(fmt::format("{} ran out of time with {} left", name_of(each.config),
                        counted(std::ssize(each.queued), "event")));
}

}  // namespace troupe
