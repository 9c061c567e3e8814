#include "runtime/worker/loops/checkpoint_saver.hpp"

#include <fmt/format.h>

namespace troupe {

checkpoint_saver::checkpoint_saver(const start_job& start, job_tools tools, std::shared_ptr<snapshot> buffer)
    : attempt_{start.attempt},
      rank_{start.place.rank},
      replicas_{std::max<std::size_t>(1, start.crew.size())},
      run_{start.run_directory},
      tools_{std::move(tools)},
      buffer_{std::move(buffer)} {}

checkpoint_sink checkpoint_saver::sink_for(step_number step, std::int64_t save) const {
  return [=, this](const std::string& part) { return tools_.files.stage(run_, {attempt_, step, save, part, rank_}); };
}

std::optional<snapshot_released> checkpoint_saver::begin(const save_checkpoint& request) {
  request_ = request;
  if (buffer_->await_copy) buffer_->await_copy();
  if (std::string name = find_non_finite(*buffer_); !name.empty()) return snapshot_released{std::move(name)};
  if (replicas_ > 1)
    tools_.report(write_share{attempt_, request.serial, request.step, buffer_->position.non_finite_at_start,
                              fingerprints_of(*buffer_), buffer_->stored});
  shares_[0] = {.share = write_parts(sink_for(request.step, request.serial), *buffer_)};
  return finish_if_whole();
}

std::optional<snapshot_released> checkpoint_saver::add(const share_written& share) {
  if (shares_.empty() || share.save != request_.serial) return std::nullopt;
  shares_.emplace(share.rank, share);
  return finish_if_whole();
}

std::optional<snapshot_released> checkpoint_saver::finish_if_whole() {
  if (shares_.size() < replicas_) return std::nullopt;
  checkpoint_written written{attempt_, request_.serial, {}, request_.kind, request_.stall_ms, request_.last};
  written.results = buffer_->results;
  std::vector<saved_share> by_rank;
  std::vector<std::string>& exempt = buffer_->position.non_finite_at_start;
  for (const auto& [rank, each] : std::exchange(shares_, {})) {
    // What the others have staged goes when the attempt ends.
    if (!each.non_finite_tensor.empty())
      return snapshot_released{fmt::format("{} on rank {}", each.non_finite_tensor, rank)};
    for (const std::string& name : each.non_finite_at_start)
      if (std::ranges::count(exempt, name) == 0) exempt.push_back(name);
    for (const std::string& hash : each.share.staged) written.staged.push_back({rank, hash});
    by_rank.push_back(each.share);
  }
  written.checkpoint = write_step(sink_for(request_.step, request_.serial), *buffer_, by_rank);
  buffer_->stored.clear();
  for (const saved_share& share : by_rank)
    for (const checkpoint_file& part : share.parts) buffer_->stored.push_back(part.hash);
  // The supervisor hears first, so that it knows this checkpoint by the time the trainer reports a bad step.
  tools_.report(std::move(written));
  return snapshot_released{};
}

share_written checkpoint_saver::write_own_share(const write_share& order) {
  buffer_->position = {.step = order.step, .non_finite_at_start = order.non_finite_at_start};
  buffer_->stored = order.stored;
  share_written written{.attempt = attempt_, .save = order.save, .non_finite_tensor = find_non_finite(*buffer_)};
  if (!written.non_finite_tensor.empty()) return written;
  if (order.step == 0) written.non_finite_at_start = buffer_->position.non_finite_at_start;
  written.share = write_follower_parts(sink_for(order.step, order.save), *buffer_, order.fingerprints);
  return written;
}

}  // namespace troupe
