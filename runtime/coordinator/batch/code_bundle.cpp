#include "runtime/coordinator/batch/code_bundle.hpp"

#include "messages/json.hpp"
#include "runtime/coordinator/store/store_commit.hpp"
#include "runtime/core/base/errors.hpp"

namespace troupe {

/// The first line. The contents follow it, in that order.
struct bundle_index {
  int format = 1;
  std::map<std::string, std::size_t> bytes;
};

std::string packed(const code_bundle& files) {
  bundle_index index;
  std::string contents;
  for (const auto& [name, content] : files) {
    index.bytes[name] = content.size();
    contents += content;
  }
  return to_text(as_json(index)) + "\n" + contents;
}

std::string bundle_key(const std::string& packed_files) { return "code/" + piece_hash(packed_files); }

code_bundle unpacked(const std::string& object, const std::string& key) {
  if (bundle_key(object) != key)
    throw damaged_file{"the store's " + key + " is missing or damaged\n  fix: submit again"};
  std::size_t offset = object.find('\n') + 1;
  const auto index = json_as<bundle_index>(json::parse(object.substr(0, offset)));
  if (index.format > bundle_index{}.format)
    throw input_error{key, "a later troupe has submitted this", "upgrade troupe in the image"};
  code_bundle files;
  for (const auto& [name, bytes] : index.bytes) {
    if (!stays_inside(name)) throw damaged_file{key + " names a file outside its folder"};
    files[name] = object.substr(std::exchange(offset, offset + bytes), bytes);
  }
  return files;
}

}  // namespace troupe
