#pragma once

#include "messages/vocabulary.hpp"
#include "runtime/storage/file_system.hpp"

namespace troupe {

/// One folder's TensorBoard event file: TFRecords of `Event` protocol buffers, of which only a few fields are needed.
/// Nothing is synced, because the journal can always write it again.
class tensorboard_file {
public:
  /// Replaces what the folder held.
  tensorboard_file(path folder, double time);

  void add_scalars(double time, step_number step, const metric_map& values);
  /// TensorBoard shows it as it is, and not as Markdown.
  void add_text(double time, step_number step, const std::string& tag, std::string_view text);

  /// Drops all that is after `step`. A TensorBoard that is watching cannot un-read a file, so the rest goes into a new
  /// one, whose start tells it to forget the old.
  void rewind(double time, step_number step);

private:
  void begin(double time);
  void append(const std::string& event, step_number step);

  path folder_;
  path file_;
  std::int64_t last_begun_ = 0;
  step_number last_step_ = 0;
};

}  // namespace troupe
