#!/usr/bin/env bash
# Builds the wheel, installs it with the latest libraries into a temporary environment, and tests it there.
# Usage: scripts/test_wheel.sh PYTHON [PYTEST_ARGUMENT...]
set -euo pipefail
cd "$(dirname "$0")/.."
unset PYTHONPATH  # The tests must import the installed wheel, not the checkout.

base_python=$1
shift
work_directory=$(mktemp -d)
trap 'rm -rf "$work_directory"' EXIT
venv=$work_directory/venv
python=$venv/bin/python

# The build uses a copy of the tracked files, so that stale build output cannot enter the wheel.
build_wheel() {
    mkdir "$work_directory/source"
    git ls-files -z | tar --null --files-from=- -cf - | tar -xf - -C "$work_directory/source"
    "$python" -m pip wheel -q --no-deps --wheel-dir "$work_directory" "$work_directory/source"
}

install_wheel() {
    local wheels=("$work_directory"/gr_fsei-*.whl)
    local cpu_torch
    cpu_torch=$(scripts/find_cpu_torch.sh "$python")
    "$python" -m pip install -q --no-compile ${cpu_torch:+"$cpu_torch"} "${wheels[0]}[test]"
    "$python" --version
    "$python" -m pip list --format=freeze | grep -iE '^(gr.fsei|numba|numpy|scikit.learn|scipy|torch)=='
}

# The blocks cannot be imported without GNU Radio, so their installed files are compared with the checkout's.
check_block_files() {
    diff -r --exclude=__pycache__ python/gnuradio/fsei "$venv"/lib/python*/site-packages/gnuradio/fsei
    diff -r grc "$venv/share/gnuradio/grc/blocks"
}

run_installed_command() (
    cd "$work_directory"
    "$venv/bin/fsei" simulate radios -o demo --emitters 3 --runs 3 --bursts 1
    "$venv/bin/fsei" train demo/enrol --method physical -o site.fsei
    "$venv/bin/fsei" identify site.fsei demo/test/radio02 --json | grep '"emitter_id": *"radio02"'
)

"$base_python" -m venv "$venv"
build_wheel
install_wheel
check_block_files
run_installed_command
# Numba keys its cache directories by source path, so these tests share no kernels with a concurrent `make test`.
"$python" -m pytest -p no:cacheprovider --ignore-glob='*/qa_*' "$@"
