// Where a run lives that has been handed to Slurm. Field names are the stored format.
#pragma once

#include "messages/json.hpp"
#include "runtime/coordinator/batch/slurm.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/file_system.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {

/// `troupe submit` writes this, once the job is queued.
struct queued_job {
  static constexpr const char* file_name = "job.json";

  int format = 1;
  std::string id;
  std::string name;  // It is unique, so a later job with the same id is not taken for this one.
};

/// The job itself writes this, from its first start on.
struct job_progress {
  static constexpr const char* file_name = "progress.json";

  int format = 1;
  std::int64_t news = 0;  // Checkpoints and results, at its latest start.
  int idle_starts = 0;    // How many in a row have brought none.
  std::optional<int> exit_status;
};

template <class Record>
std::optional<Record> batch_record(const path& run) {
  const path file = run / layout::batch / Record::file_name;
  if (!real_file_system().exists(file)) return std::nullopt;
  const json fields = json::parse(read_whole(real_file_system(), file), nullptr, false);
  if (!fields.is_object() || fields.value("format", json{}) != Record{}.format)
    throw input_error{file.string(), "this is damaged, or a later troupe wrote it",
                      "upgrade troupe, or remove the file"};
  return json_as<Record>(fields);
}

template <class Record>
void save_batch_record(const path& run, const Record& record) {
  write_atomically(real_file_system(), run / layout::batch / Record::file_name, to_text(as_json(record)) + "\n");
}

/// A run's job, while it is in Slurm's queue.
struct active_job {
  slurm::job job;
  bool has_run = false;

  /// Throws `std::runtime_error` if Slurm does not answer. With `may_be_stale`, which is for views, that is given as
  /// the reason for waiting, and an answer serves for some seconds.
  static std::optional<active_job> of(const path& run, bool may_be_stale = false);
  /// "Slurm job 12, which waits for Resources".
  std::string text() const;
};

/// Throws `input_error` if the run has a job, unless this process is in that.
void refuse_if_with_job(const path& run);

}  // namespace troupe
