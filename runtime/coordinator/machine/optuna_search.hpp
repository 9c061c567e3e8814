#pragma once

#include "runtime/coordinator/scheduling/trial_supplies.hpp"
#include "runtime/core/base/executor.hpp"
#include "runtime/core/config/run_config.hpp"
#include "runtime/platform/process/frame_socket.hpp"

namespace troupe {

/// Asks Optuna's TPE, in a Python process that remembers nothing from one request to the next.
class optuna_search final : public value_search {
public:
  /// Throws `input_error` if the task's Python has no Optuna.
  explicit optuna_search(const run_config& config);
  optuna_search(const optuna_search&) = delete;
  optuna_search& operator=(const optuna_search&) = delete;
  ~optuna_search() override;

  void ask(search_request request, std::function<void(values_chosen)> answer, failure_sink fail) override;

private:
  void start();
  void stop();
  json_text choose(const search_request& request);

  std::string python_;
  std::map<std::string, std::string> environment_;
  std::string origin_;
  std::int64_t seed_;
  json_text space_;
  pid_t pid_ = 0;
  frame_socket socket_;
  std::optional<thread_executor> thread_{std::in_place, "troupe.search"};
};

}  // namespace troupe
