# shellcheck shell=bash
# Sourced by the scripts beside this folder. They speak on stderr and leave stdin alone, since both stdin and stdout
# may belong to a sandboxed command.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/../.." && pwd)
build=${SANDMOAT_BUILD_DIR:-$root/build}

build_packages=(
  g++ cmake ninja-build ccache pkgconf bubblewrap uidmap
  libarchive-dev libboost1.81-dev libcli11-dev libicu-dev libpoco-dev libpq-dev libpsl-dev libseccomp-dev
  libspdlog-dev libsqlite3-dev libssl-dev libsystemd-dev libtomlplusplus-dev libvterm-dev libyaml-cpp-dev libzstd-dev
  nlohmann-json3-dev prometheus-cpp-dev python3 zlib1g-dev
)

# A field of /etc/os-release, such as VERSION_CODENAME.
os_release() { sed -n "s/^$1=//p" /etc/os-release | tr -d '"'; }

say() { printf 'sandmoat: %s\n' "$*" >&2; }

die() {
  say "$@"
  exit 125
}

# as_root PURPOSE COMMAND...
as_root() {
  local purpose=$1
  shift
  if ((EUID == 0)); then
    "$@" </dev/null >&2
  elif command -v sudo >/dev/null; then
    say "using sudo to $purpose"
    sudo "$@" </dev/null >&2
  else
    say "sudo is not installed. To $purpose, run this as root: ${*@Q}"
    return 1
  fi
}

install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    [[ -e $build/build.ninja ]] || say "this is not Debian, so install the equivalents of these yourself: $*"
    return
  fi
  local installed package missing=()
  installed=$(dpkg-query --show --showformat='${db:Status-Status} ${Package}\n')
  for package in "$@"; do
    # Later distributions have a new enough Boost under the plain name.
    if [[ $package == libboost1.81-dev && $(os_release VERSION_ID) != 12 ]]; then package=libboost-dev; fi
    [[ $'\n'$installed$'\n' == *$'\n'"installed $package"$'\n'* ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  say "installing ${missing[*]}"
  as_root "install them" env DEBIAN_FRONTEND=noninteractive sh -c \
    'apt-get -q update; apt-get -q install -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"' sh "${missing[@]}" ||
    die "could not install the packages"
}

# apt-cache knows only the installed packages until the lists have been fetched.
find_package() { [[ $(apt-cache madison "$1") ]] || as_root "find $1" apt-get -q update || true; }

# unpack_server FOLDER PACKAGE...; into that folder of the build. To install them would start a system service.
unpack_server() {
  local libraries package folder=$build/$1
  shift
  [[ ! -e $folder/unpacked ]] || return 0
  command -v dpkg-deb >/dev/null || { say "this is not Debian, so put $* under $folder/usr yourself" && return 0; }
  find_package "$1"
  mapfile -t libraries < <(apt-cache depends "$@" | sed -n 's/^ *Depends: \(lib.*\)/\1/p' | sort -u)
  install_packages "${libraries[@]}"
  say "unpacking $* in $folder"
  (
    umask 022 && mkdir -p "$folder" && cd "$folder" && apt-get -qq -o APT::Sandbox::User=root download "$@" </dev/null >&2 &&
      for package in *.deb; do dpkg-deb -x "$package" . || exit; done && rm ./*.deb && touch unpacked
  ) || die "could not unpack $1"
}

install_postgres() {
  local version
  install_packages tzdata
  find_package postgresql
  version=$(apt-cache depends postgresql | sed -n 's/^ *Depends: postgresql-\([0-9]*\)$/\1/p')
  unpack_server postgres "postgresql-$version" "postgresql-client-$version"
}

# bootstrap_debian CODENAME TARGET [MMDEBSTRAP_OPTION...] makes a minimal Debian root, as a folder or a .tar.
bootstrap_debian() {
  install_packages debian-archive-keyring mmdebstrap
  mmdebstrap --quiet --variant=apt --aptopt='Acquire::Check-Valid-Until "false"' --dpkgopt=force-unsafe-io "${@:3}" "$1" "$2" >&2
}

# Makes the .deb and the tarball for the tests, as sandmoat.deb and sandmoat.tar.gz in the folder $1. The strict umask
# shows that it does not reach them.
make_packages() {
  install_packages dpkg-dev file
  (umask 077 && cpack --config "$build/CPackConfig.cmake" -B "$1" >/dev/null) || die "cpack failed"
  mv "$1"/sandmoat_*.deb "$1/sandmoat.deb"
  mv "$1"/sandmoat-*.tar.gz "$1/sandmoat.tar.gz"
}

# Linters that Debian lacks, or has too old, live in a virtual environment within the build folder.
install_python_tools() {
  local venv=$build/tools
  install_packages python3-venv
  if ! cmp -s "$root/scripts/lib/requirements.txt" "$venv/requirements.txt"; then
    say "installing the Python tools in $venv"
    /usr/bin/python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --requirement "$root/scripts/lib/requirements.txt" >&2
    cp "$root/scripts/lib/requirements.txt" "$venv/"
  fi
}

opencode_version=1.19.5

need_npm() {
  # It has several packagings, which conflict.
  [[ -x /usr/bin/npm ]] || install_packages npm
}

# take_from_npm NAME PACKAGE VERSION FILE; takes one executable out of a package, and runs none of its scripts.
take_from_npm() {
  local target=$build/lib/sandmoat/$1
  [[ ! -x $target || $(cat "$target.version" 2>/dev/null) != "$3" ]] || return 0
  need_npm
  say "installing $1 $3"
  (
    scratch=$(mktemp -d "$build/npm.XXXXXX") && trap 'rm -rf "$scratch"' EXIT && cd "$scratch" &&
      npm pack --silent "$2@$3" </dev/null >/dev/null && tar -xf ./*.tgz "package/$4" &&
      chmod 755 "package/$4" && mv "package/$4" "$target" && echo "$3" >"$target.version"
  ) || die "could not install $1"
}

processor() {
  case $(uname -m) in
  x86_64) echo x64 ;;
  aarch64) echo arm64 ;;
  *) die "the agents have no build for $(uname -m)" ;;
  esac
}

install_opencode() {
  local package
  install_packages git ripgrep
  package=opencode-linux-$(processor)
  [[ $package != *-x64 ]] || grep -qw avx2 /proc/cpuinfo || package+=-baseline
  take_from_npm opencode "$package" "$opencode_version" bin/opencode
}

install_agent_browser() { take_from_npm agent-browser agent-browser 0.41.2 "bin/agent-browser-linux-$(processor)"; }

# install_from_conda NAME PACKAGE...; into that folder of the build. Returns 77 without micromamba.
install_from_conda() {
  [[ $(cat "$build/$1/installed" 2>/dev/null) != "${*:2}" ]] || return 0
  if ! command -v micromamba >/dev/null; then
    say "$1 comes from conda-forge, so install micromamba"
    return 77
  fi
  say "installing ${*:2} in $build/$1"
  rm -rf "${build:?}/$1"
  micromamba create --yes --quiet --prefix "$build/$1" --override-channels --channel conda-forge "${@:2}" >&2 ||
    die "could not install $1"
  echo "${*:2}" >"$build/$1/installed"
}

# install_from_npm FOLDER PACKAGE...; without their scripts.
install_from_npm() {
  [[ $(cat "$1/installed" 2>/dev/null) != "${*:2}" ]] || return 0
  need_npm
  say "installing ${*:2} in $1"
  (umask 022 && mkdir -p "$1" && npm install --silent --ignore-scripts --no-audit --prefix "$1" "${@:2}" >&2) ||
    die "could not install ${*:2}"
  echo "${*:2}" >"$1/installed"
}

# The presets' agents need Node 22 or later, which Debian 12 lacks.
install_node() {
  local folder=lib/sandmoat/agents/node
  if command -v micromamba >/dev/null; then
    (umask 022 && install_from_conda $folder nodejs=24.16.0)
  else
    (umask 022 && mkdir -p "$build/$folder/bin")
    take_from_npm agents/node/bin/node "node-linux-$(processor)" 24.16.0 bin/node
  fi
}

# install_agent NAME; for the preset of that name. It does nothing for any other.
install_agent() {
  local package
  case $1 in
  claude) package=@agentclientprotocol/claude-agent-acp@0.117.1 ;;
  codex) package=@agentclientprotocol/codex-acp@2.14.1 ;;
  gemini) package=@google/gemini-cli@0.72.0 ;;
  *) return 0 ;;
  esac
  install_packages git ripgrep
  install_node
  install_from_npm "$build/lib/sandmoat/agents/$1" "$package"
}

install_agents() { install_agent claude && install_agent codex && install_agent gemini; }

install_eslint() { install_from_npm "$build/eslint" eslint@9.39.1 @eslint/js@9.39.1 globals@16.5.0 typescript@7.1.2; }
install_seaweedfs() { install_from_conda seaweedfs seaweedfs=4.18; }
install_service_peers() { install_seaweedfs && install_from_conda vault vault=2.0.1; }
install_oidc_provider() { install_from_npm "$build/tests/oidc" oidc-provider@8.8.1; }

# What the agent's tools, and sign-on, are tested with.
install_tool_peers() {
  install_packages chromium fonts-dejavu-core rclone
  install_agent_browser
  install_from_npm "$build/tests/mcp" @modelcontextprotocol/server-everything@2026.8.31
  install_oidc_provider
}

# The tools and libraries that the tests run inside sandboxes.
install_test_clients() {
  local folder=$build/tests/python-clients pins=$root/tests/e2e/requirements.txt
  install_packages curl git musl-tools openssh-client postgresql-client python3-pip redis-tools wget
  command -v go >/dev/null || install_packages golang-go
  unpack_server sshd openssh-server
  need_npm
  [[ -x /usr/bin/javac ]] || install_packages default-jdk-headless
  if ! cmp -s "$pins" "$folder/requirements.txt"; then
    say "installing the Python clients in $folder"
    rm -rf "$folder"
    (umask 022 && /usr/bin/python3 -m pip install --quiet --root-user-action=ignore --target "$folder" --requirement "$pins" >&2)
    install -m 644 "$pins" "$folder/"
  fi
}

# configure [CMAKE_OPTION...]
configure() {
  local log
  log=$(cmake -S "$root" -B "$build" -G Ninja -DCMAKE_CXX_COMPILER_LAUNCHER=ccache "$@" 2>&1 </dev/null) || {
    printf '%s\n' "$log" >&2
    die "CMake failed"
  }
}

# Passes Ninja's output on, unless there was nothing to build.
show_build() {
  local line
  while IFS= read -r line; do
    [[ $line != "ninja: Entering "* && $line != *"Re-checking globbed "* && $line != "ninja: no work "* ]] || continue
    say "building in $build; this can take a minute or two"
    printf '%s\n' "$line"
    cat
  done
}

# compile TARGET [CMAKE_OPTION...]. It is silent when there is nothing to do.
compile() (
  target=$1
  shift
  set -o pipefail
  umask 022 # A sandbox has a uid of its own, and must be able to run the guest.
  mkdir -p "$build" || die "cannot make $build"
  exec 9<"$build"
  flock 9
  export CCACHE_BASEDIR=$root CCACHE_SLOPPINESS=locale
  if (($# > 0)) || [[ ! -e $build/build.ninja ]]; then configure "$@"; fi
  # A dry run cannot tell whether there is work, since Ninja must first look for new source files.
  ninja -C "$build" -j "$(nproc)" "$target" </dev/null | show_build >&2 || die "the build failed"
)

# Where this cannot be done, sandmoat itself refuses to start a run, and says why. Under `sudo scripts/run` the sandbox
# is root's, so the user who called sudo needs nothing.
set_up_machine() { env -u SUDO_UID "$build/bin/sandmoat" setup --quiet </dev/null >&2 || true; }

# Tests and linting need the same build, with the tests in it.
compile_with_tests() {
  install_packages "${build_packages[@]}" libgmock-dev libgtest-dev librapidcheck-dev
  if grep -qs '^SANDMOAT_TESTS:BOOL=ON' "$build/CMakeCache.txt"; then compile all; else compile all -DSANDMOAT_TESTS=ON; fi
}
