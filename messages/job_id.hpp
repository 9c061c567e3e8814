#pragma once

#include <array>
#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace troupe {

/// In alphabetical order, so that jobs sort as their texts do.
enum class job_role { decoder, evaler, trainer };
constexpr auto names_of(job_role /*tag*/) { return std::array{"decoder", "evaler", "trainer"}; }

/// A job within its trial. Users, the journal and file names know it by its text: "trainer" or "evaler.test".
struct job_id {
  job_role role = job_role::trainer;
  std::string name;  // Empty for the trainer.

  bool trains() const { return role == job_role::trainer; }
  bool decodes() const { return role == job_role::decoder; }

  std::string text() const {
    const std::string prefix = names_of(role).at(static_cast<std::size_t>(role));
    return trains() ? prefix : prefix + "." + name;
  }

  static std::optional<job_id> parse(std::string_view text) {
    if (text == job_id{}.text()) return job_id{};
    for (const job_role role : {job_role::decoder, job_role::evaler})
      if (const std::string prefix = job_id{role}.text(); text.starts_with(prefix))
        return job_id{role, std::string{text.substr(prefix.size())}};
    return std::nullopt;
  }

  auto operator<=>(const job_id&) const = default;
};

inline const job_id trainer_job{};

/// For fmt.
inline std::string format_as(const job_id& job) { return job.text(); }

}  // namespace troupe
