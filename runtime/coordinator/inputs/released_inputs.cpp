#include "runtime/coordinator/inputs/released_inputs.hpp"

#include <fmt/ranges.h>
#include <openssl/sha.h>

#include "runtime/coordinator/inputs/input_files.hpp"

namespace troupe {
namespace {

std::string sha256_of(const std::string& content) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  ::SHA256(reinterpret_cast<const unsigned char*>(content.data()), content.size(), digest.data());
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

/// The task's main file, or for a script that is a module its folder.
path main_of(const json& config) {
  for (const char* key : {"file", "library"})
    if (const json* file = find_key(config, {"task", key})) return file->get<std::string>();
  const json* directory = find_key(config, {"task", "directory"});
  return directory != nullptr ? path{directory->get<std::string>()} / "" : path{};
}

}  // namespace

std::optional<run_inputs> released_inputs(const path& run_directory, const events::run_started& start,
                                          const json& config) {
  const path copy = run_directory / start.code_copy;
  const path main = main_of(config);
  if (start.code_copy.empty() || main.empty() || !std::filesystem::is_directory(copy)) return std::nullopt;
  // The copy mirrors the deepest folder that holds all the code.
  path root = main.parent_path();
  while (root.has_relative_path() && !std::filesystem::exists(copy / main.lexically_relative(root)))
    root = root.parent_path();

  run_inputs inputs{.home = main.parent_path(), .root = root, .copy = start.code_copy};
  for (const auto& entry : std::filesystem::recursive_directory_iterator{copy})
    if (const auto input = describe_input(entry.path(), input_kind::code))
      inputs.files[root / entry.path().lexically_relative(copy)] = *input;
  for (const auto& [file, hash] : start.script ? start.script->opened : decltype(start.script->opened){}) {
    if (is_off_limits(file, inputs.home) || inputs.files.contains(file)) continue;
    const std::optional<input_record> now = describe_input(file, input_kind::small_file);
    const bool is_same =
        now && now->bytes <= largest_small_file && sha256_of(read_whole(real_file_system(), file)) == hash;
    inputs.files[file] = is_same ? *now : input_record{.kind = input_kind::small_file, .hash = hash};
  }
  return inputs;
}

}  // namespace troupe
