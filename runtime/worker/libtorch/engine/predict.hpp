#pragma once

#include <functional>
#include <optional>

#include "runtime/core/base/file_system.hpp"

namespace troupe {

struct predict_request {
  path export_folder;
  path file;
  std::optional<std::string> head;
  std::int64_t batch_size = 256;
  std::int64_t beam_size = 4;
  std::string decimal = "auto";
  std::vector<std::string> columns;
  std::vector<std::string> missing;  // Empty: as in the training data.
  std::string device = "cpu";
};

/// Hands `write` one JSON line for each row, a batch at a time, and `note` what the user should know.
void predict(const predict_request& request, const std::function<void(std::string_view)>& write,
             const std::function<void(const std::string&)>& note);

}  // namespace troupe
