#include "runtime/worker/script/script_scoring.hpp"

#include <fmt/format.h>

namespace troupe {

void script_scoring::begin(const checkpoint_reader& checkpoint, writable_file* rows) {
  send({job_, checkpoint.file(), checkpoint.lacks_optimizers()}, rows);
}

bool script_scoring::begin_in_place(step_number step, writable_file* rows) {
  if (process_->captured_step != step) return false;
  send({job_}, rows);
  return true;
}

void script_scoring::send(const frames::score& order, writable_file* rows) {
  rows_ = rows;
  process_->host().control().step = 0;
  process_->host().in_long_call = true;
  process_->send(order);
}

scoring_result script_scoring::advance() {
  constexpr std::size_t most_metrics = 1000;
  constexpr std::size_t longest_name = 256;
  const std::optional<json> frame = process_->poll();
  if (!frame) return under_way{};
  if (rows_ != nullptr && frames::is<frames::rows>(*frame)) {
    rows_->append(frames::read<frames::rows>(*frame).lines);
    return partly_scored{};
  }
  process_->host().in_long_call = false;
  if (frames::is<frames::want_optimizers>(*frame) && !std::exchange(reads_optimizers_, true))
    return optimizers_wanted{};
  auto [metrics, examples] = frames::read<frames::scored>(*frame);
  if (metrics.size() > most_metrics ||
      std::ranges::any_of(metrics, [](const auto& metric) { return metric.first.size() > longest_name; }))
    throw job_error{failure_kind::misuse,
                    fmt::format("{} returned more than {} metrics, or a name of more than {} bytes\n  fix: return "
                                "fewer, and write the rest to troupe.job.dir",
                                job_, most_metrics, longest_name)};
  return scored{std::move(metrics), examples};
}

}  // namespace troupe
