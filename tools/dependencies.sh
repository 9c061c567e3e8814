# Sourced by ./dev: fetches the dependencies into .deps/ and puts them on the search paths.
# shellcheck shell=bash disable=SC2154

deps=$root/.deps

fail() {
  echo "dev: $*" >&2
  exit 2
}

choose_build() {
  case ${TROUPE_CUDA:-0} in
  0) preset=dev built=$root/build environment=$deps/env ;;
  1)
    preset=cuda built=$root/build/cuda environment=$deps/cuda
    # conda offers CUDA builds only where it finds a driver, and a cluster's login node has none.
    export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA:-12.9}
    ;;
  *) fail "TROUPE_CUDA is '$TROUPE_CUDA'; set it to 1, or unset it" ;;
  esac
}

# list_for NAME PATTERN: the path of tools/envs/NAME.txt. For CUDA, its PyTorch gives way to cuda.txt's matching lines.
list_for() {
  local list=$root/tools/envs/$1.txt
  [ "$preset" = cuda ] || { echo "$list" && return; }
  { grep -v ^pytorch= "$list" && grep "$2" "$root/tools/envs/cuda.txt"; } >"$deps/$1-cuda.txt"
  echo "$deps/$1-cuda.txt"
}

# make_environment NAME PREFIX [LIST]: makes PREFIX hold the conda-forge packages of LIST, or of tools/envs/NAME.txt.
make_environment() (
  local wanted=${3:-$root/tools/envs/$1.txt} prefix=$2 conda verb=create
  mkdir -p "$deps" && exec 8>"$deps/.$1.lock" && flock 8
  cmp -s "$wanted" "$prefix/.troupe-packages" && return
  conda=$(command -v micromamba || command -v mamba || command -v conda) ||
    fail "install micromamba, mamba or conda and put it on PATH"
  echo "dev: installing the $1 environment" >&2
  [ ! -d "$prefix/conda-meta" ] || verb=install
  "$conda" "$verb" --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge --file "$wanted" >&2
  cp "$wanted" "$prefix/.troupe-packages"
)

# in_own_apt SOURCES COMMAND...: runs apt-get in .deps/apt, with lists of its own, so that it needs no root.
# SOURCES is `deb` or `deb-src`, and is taken from the archives that this machine uses.
in_own_apt() {
  local scratch=$deps/apt kind=$1
  shift
  local apt=(apt-get -qq -o "Dir::State::Lists=$scratch/lists" -o "Dir::Cache=$scratch/cache"
    -o "APT::Sandbox::User=$(id -un)" -o Debug::NoLocking=1)
  rm -rf "$scratch"
  mkdir -p "$scratch/lists/partial" "$scratch/cache"
  if [ "$kind" = deb-src ]; then
    # shellcheck disable=SC2016
    apt-get indextargets --no-release-info --format 'deb-src $(REPO_URI) $(RELEASE) main' 'Component: main' |
      sort -u >"$scratch/sources.list"
    apt+=(-o "Dir::Etc::SourceList=$scratch/sources.list" -o Dir::Etc::SourceParts=-)
  fi
  # One broken source should not matter when another has the packages.
  "${apt[@]}" update >"$scratch/log" 2>&1 || true
  (cd "$scratch" && "${apt[@]}" "$@") >>"$scratch/log" 2>&1
}

# unpack_debian PACKAGE...: unpacks packages into .deps/debian.
unpack_debian() {
  local package missing=()
  for package; do [ -e "$deps/debian/.unpacked/$package" ] || missing+=("$package"); done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "dev: unpacking ${missing[*]} from Debian" >&2
  in_own_apt deb download "${missing[@]}" ||
    fail "could not download ${missing[*]}; see $deps/apt/log, or set PROTOZERO_ROOT, FASHION_MNIST and CMUDICT"
  mkdir -p "$deps/debian/.unpacked"
  for package in "${missing[@]}"; do
    dpkg -x "$deps/apt/$package"_*.deb "$deps/debian"
    touch "$deps/debian/.unpacked/$package"
  done
  rm -rf "$deps/apt"
}

# The environment's own, which builds for glibc 2.28 on any machine.
compiler_in() { echo "$1/bin/x86_64-conda-linux-gnu-${2:-g++}"; }

# A CAF of the user's own was built for this machine's glibc, so it needs this machine's compiler.
compiler_for() { if [ -n "${CAF_ROOT:-}" ]; then echo "${CXX:-c++}"; else compiler_in "$1"; fi; }

# build_caf ENVIRONMENT: builds CAF into .deps/caf, from the source that Debian has.
build_caf() {
  local recipe=$root/tools/caf scratch=$deps/apt
  cmp -s "$recipe/CMakeLists.txt" "$deps/caf/.recipe" && return
  echo "dev: building CAF" >&2
  in_own_apt deb-src source --download-only --tar-only actor-framework ||
    fail "could not download CAF's source; see $scratch/log, or set CAF_ROOT"
  mkdir "$scratch/source"
  tar -xf "$scratch"/actor-framework_0.17.*.orig.tar.* -C "$scratch/source" --strip-components=1
  (
    export PATH=$1/bin:$PATH
    CC=$(compiler_in "$1" gcc) CXX=$(compiler_in "$1") cmake -S "$recipe" -B "$scratch/build" -G Ninja \
      -DCAF_SOURCE="$scratch/source" -DCMAKE_INSTALL_PREFIX="$deps/caf" &&
      cmake --build "$scratch/build" --target install
  ) >>"$scratch/log" 2>&1 || fail "could not build CAF; see $scratch/log"
  cp "$recipe/CMakeLists.txt" "$deps/caf/.recipe"
  rm -rf "$scratch"
}

# fetch_from_debian ENVIRONMENT [PACKAGE...]: the libraries that conda-forge lacks, and these packages too.
fetch_from_debian() {
  local packages=("${@:2}")
  [ -n "${PROTOZERO_ROOT:-}" ] || packages+=(libprotozero-dev)
  if command -v apt-get >/dev/null; then
    unpack_debian "${packages[@]}"
    [ -n "${CAF_ROOT:-}" ] || build_caf "$1"
  else
    [ -n "${CAF_ROOT:-}" ] || fail "away from Debian, set CAF_ROOT to an installation of CAF 0.17"
    [ -n "${PROTOZERO_ROOT:-}" ] || fail "away from Debian, set PROTOZERO_ROOT to an installation of protozero"
  fi
}

fetch_dependencies() {
  local data=()
  make_environment build "$environment" "$(list_for build .)"
  [ -n "${FASHION_MNIST:-}" ] || data+=(dataset-fashion-mnist)
  [ -n "${CMUDICT:-}" ] || data+=(pocketsphinx-en-us)
  fetch_from_debian "$environment" "${data[@]}"
}

# What a build without LibTorch or tests needs, at the versions of the full one.
fetch_libraries() {
  grep -Ev '^(python|pytorch|numpy|safetensors|catch2|pytest.*|ccache|icu)=' "$root/tools/envs/build.txt" |
    cat - <(echo openssl=3) >"$deps/libraries.txt"
  make_environment libraries "$deps/libraries" "$deps/libraries.txt"
  fetch_from_debian "$deps/libraries"
}

alone() {
  mkdir -p "$deps"
  (flock 9 && "$@") 9>"$deps/.lock"
}

prefixes_after() { echo "$1:${CAF_ROOT:-$deps/caf}:${PROTOZERO_ROOT:-$deps/debian/usr}"; }

enter_environment() {
  alone fetch_dependencies
  TROUPE_CXX=$(compiler_for "$environment")
  export TROUPE_CXX
  export FASHION_MNIST=${FASHION_MNIST:-$deps/debian/usr/share/datasets/fashion-mnist}
  export CMUDICT=${CMUDICT:-$deps/debian/usr/share/pocketsphinx/model/en-us/cmudict-en-us.dict}
  export troupe_ROOT=$built TROUPE_BUILD=$built
  # Where `./dev test` has put them, for the tests of the event files and of the search.
  [ ! -d "$deps/tensorboard" ] || export {TENSORBOARD,OPTUNA}_PYTHON="$deps/tensorboard/bin/python"
  CMAKE_PREFIX_PATH=$(prefixes_after "$environment")
  export CMAKE_PREFIX_PATH
  export PATH=$built/bin:$environment/bin:$PATH
  export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime
}

# The run-time environment is private to the installation, so PREFIX may be ~/.local without shadowing a Python.
install_into() {
  local prefix=$1 home=$1/lib/troupe-runtime
  make_environment runtime "$home" "$(list_for runtime ^pytorch=)"
  cmake --install "$built" --prefix "$home" >/dev/null
  mkdir -p "$prefix/bin" "$prefix/lib/cmake"
  ln -sfn ../lib/troupe-runtime/bin/troupe "$prefix/bin/troupe"
  ln -sfn ../troupe-runtime/lib/cmake/troupe "$prefix/lib/cmake/troupe"
  echo "installed $prefix/bin/troupe"
}

# make_wheel PROGRAMS FOLDER: writes the wheel to FOLDER, from programs that are already built.
make_wheel() {
  make_environment wheel "$deps/wheel"
  PATH=$deps/wheel/bin:$PATH "$deps/wheel/bin/python" -B -m pip wheel --quiet --no-build-isolation --no-index --no-deps \
    --config-settings "cmake.define.TROUPE_PREBUILT=$1" --wheel-dir "$2" "$root" >&2
}
