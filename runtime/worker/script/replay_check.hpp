#pragma once

#include "runtime/core/base/descriptor.hpp"
#include "runtime/worker/loops/engine.hpp"
#include "runtime/worker/script/shared_memory.hpp"

namespace troupe {

/// Compares each step that a replica makes again with the digest that it left before. The digests are in a file that is
/// never synced, since one that is lost only goes uncompared.
class replay_check {
public:
  /// `platform` is what the script says of its PyTorch and its hardware.
  replay_check(const job_setup& setup, const std::string& platform);

  /// Empty unless the last steps left digests, which they do not if the script cannot repeat them.
  std::string terms() const { return has_digests_ ? terms_ : ""; }

  /// Takes the digests from `first` on out of the page. Returns the first step that differs.
  std::optional<job_inexact> take(control_page& page, step_number first, std::uint64_t lineage);

private:
  attempt_id attempt_;
  std::string terms_;
  descriptor file_;
  bool has_digests_ = false;
};

}  // namespace troupe
