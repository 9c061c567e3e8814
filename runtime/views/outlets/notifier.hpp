#pragma once

#include "runtime/coordinator/machine/outlet_helper.hpp"
#include "runtime/coordinator/machine/subscription.hpp"
#include "runtime/views/outlets/notice_board.hpp"

namespace troupe {

/// Sends a run's notices through Apprise. How far each address has been told is kept in the run's directory.
class notifier final : public subscriber {
public:
  /// Throws `input_error` if Apprise is missing, or does not know a URL.
  notifier(std::vector<std::string> urls, const python_choice& python, const path& directory);

  /// An address that is new to the run hears of what comes after that `seq`.
  void begin(std::int64_t after);
  /// It is added to the notices from here on.
  void add_postscript(std::string text) { postscript_ = std::move(text); }

  /// Of an end that the journal does not have. It is tried once.
  void tell_of_error(const std::string& text);

  std::optional<double> catch_up(bool is_last) override;
  std::string trouble() const override { return "a notice could not be sent, and is tried again"; }

private:
  void save_cursors() const;

  std::vector<std::string> urls_;
  outlet_helper helper_;
  path directory_;
  notice_board board_;
  journal_end end_;
  std::map<std::string, notice_cursor> cursors_;  // By a hash of the URL, which is a secret.
  std::string postscript_;
};

}  // namespace troupe
