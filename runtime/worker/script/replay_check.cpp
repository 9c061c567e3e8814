#include "runtime/worker/script/replay_check.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cmath>
#include <fstream>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/journal/inexact_replay.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// It is part of each key, so a file in another format is only not compared.
constexpr int digest_format = 2;
/// The file is a ring of so many.
constexpr step_number digests_kept = 1 << 18;

struct stored_digest {
  std::uint32_t key = 0;  // Of the step, its lineage and the terms.
  std::uint32_t batch = 0;
  double loss = 0;
};

/// Two makes with the same instruction sets may still be given other kernels.
std::string processor_name() {
  std::ifstream about{"/proc/cpuinfo"};
  std::string line;
  while (std::getline(about, line) && !line.starts_with("model name")) line.clear();
  return line;
}

std::string terms_of(const job_setup& setup, const std::string& platform) {
  static const std::string processor = processor_name();
  const trial_config& config = setup.config;
  std::vector<std::string> nodes;
  nodes.reserve(setup.crew.size());
  for (const replica_seat& seat : setup.crew) nodes.push_back(seat.node);
  return checksum_of(
      fmt::format("{}", std::tuple{digest_format, setup.script.run_id, path{setup.script.code_copy}.filename().string(),
                                   config.script().arguments, config.script().environment, config.train.place.threads,
                                   config.train.place.device, nodes, platform, processor}));
}

}  // namespace

replay_check::replay_check(const job_setup& setup, const std::string& platform)
    : attempt_{setup.attempt},
      terms_{terms_of(setup, platform)},
      file_{::open((setup.run_directory / layout::digests(setup.attempt.trial, setup.place.rank)).c_str(),
                   O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0600)} {}

std::optional<job_inexact> replay_check::take(control_page& page, step_number first, std::uint64_t lineage) {
  const auto digest_of = [&](step_number step) -> step_digest& {
    return page.digests.at(static_cast<std::size_t>(step) % page.digests.size());
  };
  const std::uint64_t salt = hash_of(terms_) ^ lineage;
  std::optional<job_inexact> found;
  has_digests_ = digest_of(first).step == first;
  for (step_number start = first; digest_of(start).step == start;) {
    step_number end = start + 1;
    while (digest_of(end).step == end && end % digests_kept != 0) ++end;
    std::vector<stored_digest> stored(static_cast<std::size_t>(end - start));
    const auto offset = static_cast<off_t>(start % digests_kept) * static_cast<off_t>(sizeof(stored_digest));
    std::ignore = ::pread(file_.get(), stored.data(), std::span{stored}.size_bytes(), offset);
    for (stored_digest& was : stored) {
      step_digest& now = digest_of(start);
      const auto key = static_cast<std::uint32_t>(salt + static_cast<std::uint64_t>(start)) | (1U << 31U);
      const bool batch_differs = was.batch != static_cast<std::uint32_t>(now.batch);
      const bool loss_differs = was.loss != now.loss && !std::isnan(was.loss) && !std::isnan(now.loss);
      if (!found && was.key == key && (batch_differs || loss_differs))
        found = inexact_replay(attempt_, {start, was.loss, now.loss}, batch_differs);
      was = {key, static_cast<std::uint32_t>(now.batch), now.loss};
      now.step = 0;
      ++start;
    }
    std::ignore = ::pwrite(file_.get(), stored.data(), std::span{stored}.size_bytes(), offset);
  }
  return found;
}

}  // namespace troupe
