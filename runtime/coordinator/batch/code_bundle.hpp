// A project's code as one object in a store, by which it gets to a pod.
#pragma once

#include <map>
#include <string>

namespace troupe {

/// Contents, by their names below the working folder.
using code_bundle = std::map<std::string, std::string>;

std::string packed(const code_bundle& files);
std::string bundle_key(const std::string& packed_files);
/// Throws `damaged_file` unless the object is the one that its key names.
code_bundle unpacked(const std::string& object, const std::string& key);

}  // namespace troupe
