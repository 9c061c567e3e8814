#include "runtime/worker/loops/local_crew.hpp"

#include <future>

#include "runtime/core/storage/checkpoint_writer.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

local_crew::local_crew(const engine_supply& engines, const job_setup& setup, bool fresh)
    : models_(std::max<std::size_t>(1, setup.crew.size())), snapshots_(models_.size()) {
  const auto meeting =
      std::make_shared<rendezvous>([](const std::string& /*key*/, const rendezvous::bytes& /*value*/) {});
  std::vector<engine*> own;
  for (int rank = 0; rank < size(); ++rank) {
    job_setup& replica = setups_.emplace_back(setup);
    if (!setup.crew.empty()) {
      const replica_seat& seat = setup.crew.at(static_cast<std::size_t>(rank));
      replica.place = {.rank = rank, .slot = seat.slot, .more_slots = seat.more_slots};
      replica.meeting = meeting;
    }
    own.push_back(&engines(rank));
  }
  on_each_rank([&](int rank) {
    const auto at = static_cast<std::size_t>(rank);
    try {
      models_[at] = own[at]->make_training_model(setups_[at], fresh);
    } catch (const std::exception&) {
      meeting->abandon();
      throw;
    }
  });
}

void local_crew::on_each_rank(const std::function<void(int)>& work) {
  std::vector<std::future<void>> results;
  results.reserve(models_.size());
  // Rank 0 stays on this thread, where LibTorch has its settings.
  for (int rank = 0; rank < size(); ++rank)
    results.push_back(std::async(rank == 0 ? std::launch::deferred : std::launch::async, work, rank));
  std::exception_ptr cause;
  bool only_follows = true;
  for (std::future<void>& result : results) {
    try {
      result.get();
    } catch (const std::exception& error) {
      if (only_follows) cause = std::current_exception();
      only_follows = only_follows && kind_of(error) == failure_kind::lost_peer;
    }
  }
  if (cause) std::rethrow_exception(cause);
}

void local_crew::each(const std::function<void(training_model&, int)>& work) {
  on_each_rank([&](int rank) { work(*models_[static_cast<std::size_t>(rank)], rank); });
}

void local_crew::capture() {
  each([this](training_model& model, int rank) {
    snapshot& state = snapshots_[static_cast<std::size_t>(rank)];
    model.capture(state);
    if (state.await_copy) std::exchange(state.await_copy, {})();
  });
}

void local_crew::save(const training_position& position) {
  const checkpoint_sink sink = [&](const std::string& part) {
    const std::string name = part.empty() ? layout::checkpoint_name(position.step) : layout::part_name(part);
    return real_file_system().open_for_writing(setups_.front().run_directory / name, 0);
  };
  snapshot& first = snapshots_.front();
  first.position = position;
  std::vector<saved_share> shares{write_parts(sink, first)};
  for (int rank = 1; rank < size(); ++rank)
    shares.push_back(write_follower_parts(sink, captured(rank), fingerprints_of(first)));
  write_step(sink, first, shares);
}

void local_crew::restore(step_number step) {
  each([&](training_model& model, int rank) {
    const job_setup& setup = setups_.front();
    model.restore(
        open_checkpoint(real_file_system(), setup.run_directory, step, {rank, static_cast<int>(setup.crew.size())}));
  });
}

}  // namespace troupe
