#pragma once

#include "messages/vocabulary.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// One folder's TensorBoard event file: TFRecords of `Event` protocol buffers, of which only a few fields are needed.
/// Nothing is synced, because the journal can always write it again.
///
/// A TensorBoard that is watching cannot un-read a file, and never gets past one that disappears. So a new history is
/// drafted under a name that it ignores, and then takes over from the old file, which is emptied and stays.
class tensorboard_file {
public:
  /// Begins a draft that is to replace what the folder holds.
  tensorboard_file(const path& folder, double time);
  tensorboard_file(const tensorboard_file&) = delete;
  tensorboard_file& operator=(const tensorboard_file&) = delete;
  /// Removes a draft that was never shown.
  ~tensorboard_file();

  void add_scalars(double time, step_number step, const metric_map& values);
  /// TensorBoard shows it as it is, and not as Markdown.
  void add_text(double time, step_number step, const std::string& tag, std::string_view text);
  /// Drops all that is after `step`.
  void rewind(step_number step);

  /// Moves what was added out of memory. A draft stays a draft.
  void flush();
  /// Lets TensorBoard see all that was added and dropped.
  void show();

private:
  void append(const std::string& event, step_number step);
  void take_over();

  path draft_;
  path file_;
  double begun_at_;
  std::string unwritten_;
  step_number last_step_ = 0;
};

}  // namespace troupe
