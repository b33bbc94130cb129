# Sourced by the scripts beside it. They unpack everything into the folder that they are given, and install nothing.
set -euo pipefail
PROJECT=$(realpath "$(dirname "$0")/../..")
mkdir -p "${1:?usage: $0 FOLDER}"/apt/{lists,archives}/partial
cd "$1"
HERE=$PWD
APT=(
  apt-get -qq -o Dir::State::Lists="$HERE/apt/lists" -o Dir::Cache="$HERE/apt" -o Dir::Cache::archives="$HERE/apt/archives"
  -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)"
)

# unpack FOLDER ARCHITECTURE PACKAGE...: Debian's packages, and all that they need, whatever this machine has.
unpack() {
  local apt=("${APT[@]}" -o Dir::State::status=/dev/null -o APT::Architecture="$2" -o APT::Architectures="$2")
  "${apt[@]}" update
  "${apt[@]}" install --yes --download-only --no-install-recommends "${@:3}"
  for package in apt/archives/*.deb; do
    dpkg --extract "$package" "$1"
    rm "$package"
  done
}

# install_wheels FOLDER OPTION...: Treadle, its dependencies, and those of the subset's tests.
install_wheels() {
  "${PYTHON:-python3}" -m pip install --quiet --upgrade --no-warn-conflicts --python-version 3.11 --only-binary :all: \
    --editable "$PROJECT" hypothesis pytest pytest-xdist safetensors --target "$@"
}
