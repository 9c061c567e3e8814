#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <memory>
#include <span>

namespace troupe {

/// For large memory that is about to be written whole, which then takes a fraction of the page faults. Only a hint.
inline void prefer_huge_pages(std::span<char> memory) {
  const auto page = static_cast<std::size_t>(::getpagesize());
  void* start = memory.data();
  std::size_t bytes = memory.size();
  if (std::align(page, page, start, bytes) != nullptr) ::madvise(start, bytes - (bytes % page), MADV_HUGEPAGE);
}

}  // namespace troupe
