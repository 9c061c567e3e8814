#include "runtime/coordinator/store/store_mirror.hpp"

#include "runtime/core/base/anchor.hpp"
#include "runtime/core/storage/run_layout.hpp"
#include "runtime/core/storage/run_store.hpp"

namespace troupe {

store_mirror::store_mirror(store_writer& writer, const std::string& url, path directory, bool has_secrets,
                           std::function<void()> on_overtaken, std::function<void(const std::string&)> warn)
    : writer_{writer},
      directory_{std::move(directory)},
      imager_{real_file_system(), directory_, walk_real_folder, has_secrets},
      on_overtaken_{std::move(on_overtaken)},
      warn_{std::move(warn)},
      state_{store_state::of(directory_).value_or(store_state{})} {
  if (state_.url != url) state_ = {.url = url};
  state_.save(directory_);
}

std::string store_mirror::trouble() const { return state_.url + " is falling behind, and is tried again"; }

bool store_mirror::hurry() {
  is_hurried_ = true;
  return is_sending_;
}

std::optional<double> store_mirror::catch_up(bool is_last) {
  constexpr double heartbeat_secs = 30;
  if (is_overtaken_ || (is_hurried_ && !is_last)) return std::nullopt;
  bool is_whole = false;
  is_sending_ = true;
  try {
    is_whole = send_image(is_last);
  } catch (const std::exception& error) {
    is_sending_ = false;
    if (is_hurried_ && !is_last) return std::nullopt;
    state_.problem = error.what();
    try_removing([&] { state_.save(directory_); });
    throw;
  }
  is_sending_ = false;
  if (is_overtaken_) return std::nullopt;
  if (!is_last) return is_whole ? heartbeat_secs : 0;
  // Twice, since the commit before the latest is kept too, with all that it names.
  last_commits_ = is_whole ? (last_commits_ + 1) % 2 : 0;
  return is_whole && last_commits_ == 0 ? std::nullopt : std::optional{0.0};
}

bool store_mirror::send_image(bool is_last) {
  const std::atomic<bool> never_abandoned = false;
  const run_image image = imager_.take(writer_.stored(), is_last && is_hurried_);
  constexpr std::size_t most_warnings = 20;
  for (const auto& [name, why] : image.left_behind)
    if (warned_of_.size() < most_warnings && warned_of_.insert(name).second)
      warn_(fmt::format("{} does not go to the store: {}", name, why));
  // A directory that is being deleted must not take the store's copy with it.
  const store_writer::outcome sent =
      writer_.send(image, is_last, is_last ? never_abandoned : is_hurried_, [this] { check_anchor(directory_); });
  if (sent == store_writer::outcome::abandoned) return false;
  if (is_last) is_hurried_ = false;
  if (sent == store_writer::outcome::overtaken) {
    is_overtaken_ = true;
    state_.problem = "a later command has taken the run over";
    on_overtaken_();
  } else {
    state_ = {.url = state_.url,
              .time = writer_.stored().time,
              .journal_bytes = image.files.at(layout::journal).bytes,
              .steps = image.steps,
              .is_whole = image.is_whole && sent == store_writer::outcome::committed};
  }
  state_.save(directory_);
  if (sent == store_writer::outcome::incomplete) throw outlet_error{"a file was cut short while it was being sent"};
  return state_.is_whole;
}

}  // namespace troupe
