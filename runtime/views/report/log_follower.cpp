#include "runtime/views/report/log_follower.hpp"

#include <fstream>

#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/platform/process/console.hpp"

namespace troupe {

log_follower::log_follower(path run_directory, const std::vector<trial_id>& earlier, bool sweep, secret_store secrets)
    : run_{std::move(run_directory)}, sweep_{sweep}, secrets_{std::move(secrets)} {
  for (const trial_id trial : earlier) {
    std::error_code absent;
    const std::uintmax_t size = std::filesystem::file_size(run_ / layout::log(trial, trainer_job), absent);
    if (!absent) printed_[trial] = size;
  }
  thread_ = std::jthread{[this](const std::stop_token& stop) {
    std::unique_lock lock{mutex_};
    while (!stop.stop_requested()) {
      never_.wait_for(lock, stop, std::chrono::milliseconds{200}, [] { return false; });
      for (const trial_id trial : following_) print_new_lines(trial);
    }
  }};
}

void log_follower::on(const event& fact) {
  const std::scoped_lock lock{mutex_};
  if (fact.as<events::job_started>() != nullptr) following_.insert(fact.trial.value());
  if (fact.as<events::trial_ended>() == nullptr) return;
  print_new_lines(fact.trial.value());
  following_.erase(*fact.trial);
}

void log_follower::print_new_lines(trial_id trial) {
  constexpr std::size_t most = 256 << 10;
  const path file = run_ / layout::log(trial, trainer_job);
  std::error_code absent;
  // It has printed more since the last look than anyone could read.
  if (const std::uintmax_t size = std::filesystem::file_size(file, absent); !absent && size > printed_[trial] + most) {
    print_line(fmt::format("... {} of output is left out here; all of it is in {}",
                           byte_count(static_cast<std::int64_t>(size - most - printed_[trial])), file.string()));
    printed_[trial] = size - most;
  }
  std::string text(most, '\0');
  std::ifstream log{file, std::ios::binary};
  log.seekg(static_cast<std::streamoff>(printed_[trial])).read(text.data(), most);
  text.resize(static_cast<std::size_t>(log.gcount()));
  // A line that is still being written waits for its end.
  if (const std::size_t end = text.rfind('\n'); end != std::string::npos || text.size() < most) text.resize(end + 1);
  if (text.empty()) return;
  printed_[trial] += text.size();
  if (text.ends_with('\n')) text.pop_back();
  // Of a progress bar, which redraws its line, only the last state is worth showing.
  for (const std::string& line : split(secrets_.masked(text), '\n'))
    print_line((sweep_ ? fmt::format("trial {}: ", trial) : "") +
               line.substr(trimmed(line).empty() ? 0 : line.rfind('\r', line.size() - 2) + 1));
}

}  // namespace troupe
