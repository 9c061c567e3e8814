#pragma once

#include <optional>
#include <string_view>

namespace troupe {

struct page_file {
  std::string_view type;
  std::string_view body;
};

/// The file at a route such as "/page.js", among those that are built into the program.
std::optional<page_file> page_file_at(std::string_view route);

}  // namespace troupe
