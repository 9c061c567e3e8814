#include "runtime/coordinator/store/store_commit.hpp"

#include <boost/regex.hpp>
#include <fmt/format.h>

#include <ranges>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

struct claimed_name {
  std::string name;
  std::int64_t claim = 0;
};

std::vector<claimed_name> names_like(object_store& store, const std::string& folder, const char* rest) {
  const boost::regex pattern{std::string{R"((\d{8}))"} + rest};
  std::vector<claimed_name> found;
  for (const std::string& name : store.list(folder))
    if (boost::smatch match; boost::regex_match(name, match, pattern)) found.push_back({name, std::stoll(match[1])});
  return found;
}

constexpr const char* commit_name_rest = R"(-\d{8})";

std::optional<store_commit> commit_in(const std::string& text, const std::string& where) {
  const std::string body = text.substr(0, text.find('\n'));
  if (text != body + "\n" + checksum_of(body) + "\n") return std::nullopt;
  const json fields = json::parse(body);
  if (fields.at("format") > store_commit{}.format)
    throw input_error{where, "a later troupe wrote this", "upgrade troupe"};
  auto commit = json_as<store_commit>(fields);
  for (const auto& [name, file] : commit.files)
    if (!stays_inside(name)) return std::nullopt;
  return commit;
}

}  // namespace

std::int64_t stored_file::bytes() const {
  std::int64_t sum = 0;
  for (const stored_piece& piece : pieces) sum += piece.bytes;
  return sum;
}

std::string store_commit::name() const { return fmt::format("{:08}-{:08}", claim, number); }

std::string store_commit::text() const {
  const std::string body = to_text(as_json(*this));
  return body + "\n" + checksum_of(body) + "\n";
}

bool store_commit::is_live(double now) const {
  // A writer commits every half minute, but not in the middle of a large checkpoint.
  constexpr double longest_silence = 600;
  return !is_last && now - time < longest_silence;
}

std::optional<store_commit> latest_commit(object_store& store) {
  // A live writer removes those that were listed.
  for (int tries_left = 5; tries_left > 0; --tries_left) {
    const std::vector<claimed_name> names = names_like(store, "commits", commit_name_rest);
    if (names.empty()) return std::nullopt;
    for (const claimed_name& each : std::views::reverse(names)) {
      const std::optional<std::string> text = store.get("commits/" + each.name);
      if (!text) break;
      if (auto commit = commit_in(*text, store.url())) return commit;
    }
  }
  throw damaged_file{store.url() +
                     ": none of the objects in commits/ is whole\n  fix: restore the newest from the "
                     "bucket's versions, or choose another store"};
}

std::string claim_key(std::int64_t claim) { return fmt::format("claims/{:08}", claim); }

std::int64_t latest_claim(object_store& store) {
  const std::vector<claimed_name> names = names_like(store, "claims", "");
  return names.empty() ? 0 : names.back().claim;
}

std::vector<std::string> keys_before_claim(object_store& store, std::int64_t claim) {
  std::vector<std::string> keys;
  for (const auto& [folder, rest] : {std::pair{"commits", commit_name_rest}, {"pieces", R"(-\d{8}-[0-9a-f]{32})"}})
    for (const claimed_name& each : names_like(store, folder, rest))
      if (each.claim < claim) keys.push_back(fmt::format("{}/{}", folder, each.name));
  return keys;
}

std::string piece_hash(std::string_view content) {
  checksum sum;
  sum.add(content);
  return sum.wide_hex();
}

std::string journal_identity(file_system& files, const path& journal) {
  if (!files.exists(journal)) return {};
  const auto file = files.open_for_reading(journal);
  std::string start(static_cast<std::size_t>(std::min<std::int64_t>(file->size(), 4096)), '\0');
  file->read(0, start);
  // The first line has the time at which the run began.
  return checksum_of(start.substr(0, start.find('\n')));
}

bool begins_with(file_system& files, const path& file, const stored_file& stored) {
  const auto source = files.open_for_reading(file);
  if (source->size() < stored.bytes()) return false;
  std::int64_t offset = 0;
  return std::ranges::all_of(stored.pieces, [&](const stored_piece& piece) {
    std::string content(static_cast<std::size_t>(piece.bytes), '\0');
    source->read(std::exchange(offset, offset + piece.bytes), content);
    return piece_hash(content) == piece.hash;
  });
}

}  // namespace troupe
