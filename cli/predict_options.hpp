// `troupe predict` needs LibTorch, so the worker does it. Both programs take its options from here.
#pragma once

#include <CLI/CLI.hpp>

#include "runtime/worker/libtorch/engine/predict.hpp"

namespace troupe {

inline CLI::App* add_predict_command(CLI::App& app, predict_request& request) {
  CLI::App* command = app.add_subcommand("predict", "Write one JSON line for each row of FILE");
  command->add_option("EXPORT_DIR", request.export_folder, "RUN/best, or a folder in a trial's exports/")->required();
  command->add_option("FILE", request.file, "Rows in the training data's form; targets are not needed")->required();
  command->add_option("--head", request.head, "Which head of a multi-task model");
  command->add_option("--batch-size", request.batch_size)->capture_default_str()->check(CLI::Range(1, 1 << 30));
  command->add_option("--beam-size", request.beam_size, "For seq2seq")
      ->capture_default_str()
      ->check(CLI::Range(1, 1024));
  command->add_option("--decimal", request.decimal, "A table's decimal mark")
      ->capture_default_str()
      ->check(CLI::IsMember({"auto", ".", ","}));
  command->add_option("--columns", request.columns, "The names of a file's columns, if it has no header: a,b,c")
      ->delimiter(',')
      ->allow_extra_args(false);
  command->add_option("--missing", request.missing, "A table's words for a missing value, in place of training's")
      ->delimiter(',')
      ->allow_extra_args(false);
  command->add_option("--device", request.device)->capture_default_str();
  command->footer("Example:\n  troupe predict runs/flowers/best new_flowers.csv > predictions.jsonl");
  return command;
}

}  // namespace troupe
