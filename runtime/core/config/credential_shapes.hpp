// Tells a credential by its name or its looks.
#pragma once

#include <functional>
#include <string>

#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Of an option, a variable or a key: `--api-key` and `HF_TOKEN`, but not `--pad-token` or `max_tokens`.
bool names_credential(const std::string& name);

/// Replaces what looks like a credential in any text: a token of a well-known kind, or the secret part of a URL.
std::string replace_credentials(const std::string& text, const std::function<std::string(const std::string&)>& with);

bool holds_credential(const std::string& text);

/// Of a file of settings: whether it holds one, or gives a value to a key that is named like one.
bool sets_credential(const std::string& text);

/// Whether a file is there to hold credentials, to judge by its path.
bool is_credential_file(const path& file);

}  // namespace troupe
