#include "runtime/worker/script/usage_meter.hpp"

#include <fmt/format.h>

#include <fstream>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

double bytes_in(const path& file, std::string_view field) {
  std::ifstream words{file};
  double kilobytes = 0;
  for (std::string word; words >> word;)
    if (word == field) return words >> kilobytes ? 1024 * kilobytes : 0;
  return 0;
}

/// With what its loader's workers do not share with it.
double memory_of(pid_t script) {
  double bytes = bytes_in(fmt::format("/proc/{}/status", script), "VmRSS:");
  std::ifstream children{fmt::format("/proc/{0}/task/{0}/children", script)};
  for (pid_t child = 0; children >> child;)
    bytes += bytes_in(fmt::format("/proc/{}/smaps_rollup", child), "Private_Dirty:");
  return bytes;
}

}  // namespace

void usage_meter::add(const frames::steps& report, double secs) {
  secs_ += secs;
  data_secs_ += report.data_secs;
  has_seen_gpu_ = has_seen_gpu_ || report.gpu_bytes;
  if (report.gpu_use) latest_[usage::gpu_use] = *report.gpu_use;
  if (report.gpu_bytes) latest_[usage::gpu_memory] = static_cast<double>(*report.gpu_bytes);
}

void usage_meter::look_at_memory(pid_t script, step_number step) {
  const instant start = std::chrono::steady_clock::now();
  if (start < next_look_) return;
  const double bytes = memory_of(script);
  next_look_ =
      start + std::max<duration>(std::chrono::milliseconds{500}, 1000 * (std::chrono::steady_clock::now() - start));
  if (bytes == 0) return;
  last_memory_ = {step, latest_[usage::host_memory] = bytes};
  if (!first_memory_ && has_given_) first_memory_ = last_memory_;
}

metric_map usage_meter::take() {
  if (secs_ <= 0 || (std::exchange(has_given_, true) && secs_ < 1)) return {};
  latest_[usage::data_wait] = std::round(1000 * std::min(data_secs_ / secs_, 1.0)) / 1000;
  secs_ = data_secs_ = 0;
  return std::exchange(latest_, {});
}

std::string usage_meter::trend_before_kill() const {
  if (last_memory_.value == 0 || cgroup{}.memory_kills() <= kills_at_start_) return "";
  const auto text = [](const score& held) {
    return fmt::format("{} at step {}", byte_count(static_cast<std::int64_t>(held.value)), held.step);
  };
  if (!first_memory_ || first_memory_ == last_memory_) return "\nit held " + text(last_memory_);
  return fmt::format("\nits memory went from {} to {}", text(*first_memory_), text(last_memory_));
}

}  // namespace troupe
