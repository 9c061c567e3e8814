#include "runtime/coordinator/store/object_store.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <atomic>
#include <future>

namespace troupe {
namespace {

descriptor memory_holding(std::string_view content) {
  descriptor memory{::memfd_create("troupe-object", MFD_CLOEXEC)};
  if (!memory || ::write(memory.get(), content.data(), content.size()) != std::ssize(content))
    throw outlet_error{"there is no memory for an object: " + error_text()};
  return memory;
}

}  // namespace

void object_store::in_lanes(std::size_t count, const std::function<void(std::size_t)>& work) const {
  std::atomic<std::size_t> next = 0;
  const auto lane = [&] {
    try {
      for (std::size_t at = next++; at < count; at = next++) work(at);
    } catch (const std::exception&) {
      next = count;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  while (std::cmp_less(others.size() + 1, lanes()) && others.size() + 1 < count)
    others.push_back(std::async(std::launch::async, lane));
  lane();
  for (std::future<void>& other : others) other.get();
}

fsspec_store::fsspec_store(std::string url, std::shared_ptr<outlet_helper> helper, double patience_secs)
    : url_{std::move(url)}, helper_{std::move(helper)}, patience_secs_{patience_secs} {
  while (url_.ends_with('/') && !url_.ends_with("://")) url_.pop_back();
}

frames::outlet_done fsspec_store::call(frames::store_verb verb, const std::string& key, int content) {
  return helper_->ask(frames::store_call{verb, url_, key}, patience_secs_, content);
}

void fsspec_store::put(const std::string& key, std::string_view content) {
  call(frames::store_verb::put, key, memory_holding(content).get());
}

bool fsspec_store::create(const std::string& key, std::string_view content) {
  return call(frames::store_verb::create, key, memory_holding(content).get()).found;
}

std::optional<std::string> fsspec_store::get(const std::string& key) {
  const descriptor memory = memory_holding("");
  if (!call(frames::store_verb::get, key, memory.get()).found) return std::nullopt;
  return read_whole(real_file_system(), fmt::format("/proc/self/fd/{}", memory.get()));
}

std::vector<std::string> fsspec_store::list(const std::string& folder) {
  return call(frames::store_verb::list, folder).names;
}

void fsspec_store::remove(const std::string& key) { call(frames::store_verb::remove, key); }

}  // namespace troupe
