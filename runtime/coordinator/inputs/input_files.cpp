#include "runtime/coordinator/inputs/input_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/config/credential_shapes.hpp"

namespace troupe {
namespace {

/// Both ends, and blocks at even distances between them.
std::string sampled_hash(const readable_file& file) {
  constexpr std::int64_t blocks = 64;
  constexpr std::int64_t block_bytes = 16 << 10;
  checksum sum;
  std::string block(static_cast<std::size_t>(std::min(file.size(), block_bytes)), '\0');
  for (std::int64_t index = 0; index < blocks; ++index) {
    file.read((file.size() - std::ssize(block)) * index / (blocks - 1), block);
    sum.add(block);
  }
  return sum.hex();
}

}  // namespace

std::optional<std::int64_t> last_change_of(const path& file) {
  struct stat status{};
  if (::stat(file.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return (status.st_mtim.tv_sec * 1'000'000'000) + status.st_mtim.tv_nsec;
}

bool is_off_limits(const path& file, const path& home) {
  const path name = input_name(home, file);
  if (is_credential_file(name)) return true;
  // What lies loose in the user's home folder, and is private or holds a key, is none of the project's.
  const char* users_home = std::getenv("HOME");
  if (users_home == nullptr || stays_inside(name) || !stays_inside(file.lexically_relative(users_home))) return false;
  constexpr std::uintmax_t largest_token_file = 16 << 10;
  std::error_code absent;
  if (file.extension() == ".py" || std::filesystem::file_size(file, absent) > largest_token_file) return false;
  try {
    const std::string content = read_whole(real_file_system(), file);
    const bool is_one_word = content.find_first_of(" \n:=") >= content.size() - 1;
    return is_one_word || holds_credential(content);
  } catch (const storage_error&) {
    return true;
  }
}

input_kind kind_for(const path& file, const input_records& known) {
  if (file.extension() == ".py") return input_kind::code;
  std::int64_t pinned = 0;
  for (const auto& [name, input] : known) pinned += input.kind == input_kind::small_file ? input.bytes : 0;
  std::error_code absent;
  const bool is_small = std::cmp_less_equal(std::filesystem::file_size(file, absent), largest_small_file);
  return is_small && pinned < most_pinned_bytes ? input_kind::small_file : input_kind::large_file;
}

input_record describe_pinned(input_kind kind, const std::string& content) {
  return {kind, std::ssize(content), checksum_of(content)};
}

std::optional<input_record> describe_input(const path& file, input_kind kind) try {
  if (!last_change_of(file)) return std::nullopt;
  const auto source = real_file_system().open_for_reading(file);
  if (kind == input_kind::code || source->size() <= largest_small_file)
    return describe_pinned(kind, read_whole(real_file_system(), file));
  return input_record{kind, source->size(), sampled_hash(*source)};
} catch (const storage_error&) {
  return std::nullopt;
}

void write_pinned(file_system& files, const path& source, const path& target, const std::string& content) {
  make_directories(files, target.parent_path());
  (files.is_guarded(source, target) || holds_credential(content) ? write_privately : write_atomically)(files, target,
                                                                                                       content);
}

path home_of(const trial_config& config) {
  if (const auto* script = std::get_if<script_config>(&config.engine_config))
    return script->file.empty() ? path{script->directory} : path{script->file}.parent_path();
  std::string main = config.torch().task.file + config.torch().task.library;
  for (const auto& [name, set] : config.torch().data)
    if (main.empty()) main = set.python;
  return path{main}.parent_path();
}

input_records data_sets_of(const trial_config& config) {
  input_records found;
  if (config.engine() == engine_kind::script) return found;
  for (const auto& [name, set] : config.torch().data)
    for (const std::string& file : {set.inputs, set.targets, set.file})
      if (const auto input = describe_input(file, input_kind::data_set)) found[file] = *input;
  return found;
}

std::string input_name(const path& home, const path& file) {
  constexpr std::ptrdiff_t furthest_up = 2;
  const path relative = file.lexically_relative(home);
  const std::ptrdiff_t up = std::ranges::count(relative, "..");
  // What shares no more than the top folder with the project does not move with it.
  const bool is_near = !relative.empty() && up <= furthest_up && (up == 0 || up + 2 < std::ranges::distance(home));
  return is_near ? relative : file;
}

run_inputs moved_to(run_inputs inputs, const path& home) {
  if (inputs.home == home) return inputs;
  const auto moved = [&](const std::string& file) -> std::string {
    const path there = (home / input_name(inputs.home, file)).lexically_normal();
    return std::filesystem::exists(there) || stays_inside(input_name(inputs.home, file)) ? there.string() : file;
  };
  for (const auto& [file, input] : std::exchange(inputs.files, {})) inputs.files[moved(file)] = input;
  for (std::string& output : inputs.outputs) output = moved(output);
  if (!inputs.root.empty())
    inputs.root = (home / path{inputs.root}.lexically_relative(inputs.home) / "").lexically_normal().parent_path();
  inputs.home = home;
  return inputs;
}

input_records changed_files(const run_inputs& inputs) {
  input_records changed = inputs.files;
  std::erase_if(changed, [](const auto& input) {
    return input.second.kind == input_kind::data_set || describe_input(input.first, input.second.kind) == input.second;
  });
  return changed;
}

}  // namespace troupe
