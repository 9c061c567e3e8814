#pragma once

#include "runtime/coordinator/machine/subscription.hpp"
#include "runtime/coordinator/store/store_state.hpp"
#include "runtime/coordinator/store/store_writer.hpp"

namespace troupe {

/// Keeps a store up with a run's directory, and says in store.json how far that has come.
class store_mirror final : public subscriber {
public:
  /// `on_overtaken` is called once, if a later command has claimed the store.
  store_mirror(store_writer& writer, const std::string& url, path directory, bool has_secrets,
               std::function<void()> on_overtaken, std::function<void(const std::string&)> warn);

  std::optional<double> catch_up(bool is_last) override;
  std::string trouble() const override;

  /// The machine may be about to go, so what is being sent gives way to the last checkpoint. Returns whether anything
  /// was being sent.
  bool hurry();
  bool is_overtaken() const { return is_overtaken_; }

private:
  /// Returns whether the store now has all of the run.
  bool send_image(bool is_last);

  store_writer& writer_;
  path directory_;
  run_imager imager_;
  std::function<void()> on_overtaken_;
  std::function<void(const std::string&)> warn_;
  std::set<std::string> warned_of_;
  store_state state_;
  int last_commits_ = 0;
  std::atomic<bool> is_sending_ = false;
  std::atomic<bool> is_hurried_ = false;
  std::atomic<bool> is_overtaken_ = false;
};

}  // namespace troupe
