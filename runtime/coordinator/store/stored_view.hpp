#pragma once

#include "runtime/coordinator/store/run_fetcher.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/temporary_folder.hpp"

namespace troupe {

/// It may be the command's mistake, or the store may be down for a while.
class store_refusal : public input_error {
public:
  using input_error::input_error;
};

/// Calls `use`, and turns what the store refuses into an error with a fix.
template <class Use>
auto asking_store(const std::string& url, Use use) {
  try {
    return use();
  } catch (const outlet_error& error) {
    const std::string text = error.what();
    if (text.find("\n  fix: ") != std::string::npos) throw input_error{url + ": " + text};
    throw store_refusal{url, text, "check the URL, the network, and the credentials that the store's library takes"};
  }
}

/// What a view needs besides the journal and the configs. None needs weights.
enum class view_needs { nothing_more, code, logs_and_decodes };
run_fetcher::choice files_for(view_needs needs);

/// Some files of the runs at a URL, in a temporary folder that the views read as they would any other.
class stored_view {
public:
  /// With `may_be_many`, the runs right below the URL count too. Throws `input_error` if there is none.
  stored_view(const std::string& url, const run_fetcher::choice& wanted, bool may_be_many = false,
              const python_choice& python = python_choice::usual());

  /// Throws `input_error`.
  void refresh(const run_fetcher::choice& wanted);
  /// That of the run, or of them all.
  const path& folder() const { return folder_.get(); }

private:
  struct viewed_run {
    viewed_run(const std::string& url, const std::shared_ptr<outlet_helper>& helper, const path& place)
        : store{url, helper}, folder{place}, fetcher{store, real_file_system(), place} {}

    fsspec_store store;
    path folder;
    run_fetcher fetcher;
  };

  bool fetch(const std::string& name, const run_fetcher::choice& wanted);

  temporary_folder folder_;
  std::shared_ptr<outlet_helper> helper_;
  fsspec_store top_;
  bool may_be_many_;
  std::map<std::string, viewed_run> runs_;
};

}  // namespace troupe
