#include "runtime/views/dashboard/page_files.hpp"

#include "embedded_page.hpp"

namespace troupe {

std::optional<page_file> page_file_at(std::string_view route) {
  for (const auto& [name, body] : embedded_page) {
    if (name != (route == "/" ? "/index.html" : route)) continue;
    if (name.ends_with(".html")) return page_file{"text/html", body};
    return page_file{name.ends_with(".css") ? "text/css" : "text/javascript", body};
  }
  return std::nullopt;
}

}  // namespace troupe
