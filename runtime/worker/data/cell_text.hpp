// What the text of one cell means.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// Empty, or NA, N/A, NaN or NULL in any case, or Excel's #N/A.
bool is_missing(std::string_view cell);

/// A finite number with this decimal mark. With `grouped`, its thousands may be set apart by the other mark.
std::optional<double> parse_number(std::string_view cell, char decimal, bool grouped);

/// Digits with a currency, a per cent sign or the like: surely meant as a number, but not one that is safe to guess.
bool looks_like_amount(std::string_view cell);

/// Whether each is a number with the same letters after it, as in 1.5 kg and 12 kg.
bool share_a_unit(const std::vector<std::string>& texts);

/// How column names are compared: without case, spaces, hyphens and underscores.
std::string column_key(std::string_view name);

}  // namespace troupe
