#include "runtime/worker/data/other_formats.hpp"

#include <algorithm>
#include <array>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/encoding.hpp"

namespace troupe {
namespace {

struct binary_format {
  std::string_view mark;
  const char* name;
  const char* fix;
};

constexpr const char* read_it_yourself = "save the rows as CSV or npy, or read them in a data set's `python` function";
constexpr const char* unpack_it = "unpack it; only gzip is read as it is";

constexpr std::array binary_formats{
    binary_format{"PK\x03\x04", "a workbook or another zip archive, such as an npz or a pt file",
                  "save the sheet as CSV, or each array with numpy.save(file, array)"},
    binary_format{"\xd0\xcf\x11\xe0", "an Excel 97 workbook", "save the sheet as CSV"},
    binary_format{"\x93NUMPY", "an npy array", "name it with `inputs`, and its targets with `targets`"},
    binary_format{"PAR1", "a Parquet file", "convert it: pandas.read_parquet(file).to_csv(new_file, index=False)"},
    binary_format{"ARROW1", "an Arrow or Feather file",
                  "convert it: pandas.read_feather(file).to_csv(new_file, index=False)"},
    binary_format{"\x89HDF", "an HDF5 file", read_it_yourself},
    binary_format{"SQLite format 3", "an SQLite database", read_it_yourself},
    binary_format{"\x80\x02", "a Python pickle", read_it_yourself},
    binary_format{"\x80\x03", "a Python pickle", read_it_yourself},
    binary_format{"\x80\x04", "a Python pickle", read_it_yourself},
    binary_format{"\x80\x05", "a Python pickle", read_it_yourself},
    binary_format{"BZh", "compressed with bzip2", unpack_it},
    binary_format{"\xfd\x37zXZ", "compressed with xz", unpack_it},
    binary_format{"\x28\xb5\x2f\xfd", "compressed with zstd", unpack_it},
};

}  // namespace

void refuse_binary_format(const path& file, std::string_view start) {
  // A header may well begin with a column called PAR1, but holds no control characters.
  if (std::ranges::none_of(start, [](unsigned char byte) { return byte < '\t'; })) return;
  for (const binary_format& format : binary_formats)
    if (start.starts_with(format.mark))
      throw input_error{file.string(), std::string{"this is "} + format.name, format.fix};
}

void refuse_text_format(const path& file) {
  std::string start = lowercase(decode_text(input_file{file}.read(encoding_sample_bytes)));
  std::erase_if(start, [](unsigned char letter) { return letter <= ' '; });
  const auto starts_with = [&](std::string_view mark) { return start.starts_with(mark); };
  if (std::ranges::any_of(std::array{"{\"", "[{", "[[", "[\""}, starts_with))
    throw input_error{
        file.string(), "this is JSON or JSON Lines",
        "convert it: pandas.read_json(file).to_csv(new_file, index=False), with lines=True for JSON Lines"};
  if (std::ranges::any_of(std::array{"<?xml", "<!doctype", "<html", "<table"}, starts_with))
    throw input_error{file.string(), "this is XML or a web page", "download the data itself, or save it as CSV"};
  if (starts_with("versionhttps://git-lfs"))
    throw input_error{file.string(), "this is a Git LFS pointer, not the data", "run `git lfs pull`"};
}

}  // namespace troupe
