#!/usr/bin/env bash
# Creates .venv from the interpreter that has GNU Radio, and installs the project into it.
# Usage: scripts/setup.sh [EXTRAS], where EXTRAS is a list such as test,bench.
set -euo pipefail
cd "$(dirname "$0")/.."

find_gnuradio_python() {
    for python in ${PYTHON:-} ${CONDA_PREFIX:+"$CONDA_PREFIX/bin/python"} python3 /usr/bin/python3; do
        if "$python" -c 'import gnuradio.gr, ensurepip' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    return 1
}

run_as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_packages() {
    run_as_root apt-get update -qq
    run_as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
}

install_gnuradio() {
    local packages="gnuradio gnuradio-dev gir1.2-gtk-3.0 python3-venv"
    if ! command -v apt-get >/dev/null; then
        echo "GNU Radio 3.10 is missing. Install it, or activate a conda environment that has it." >&2
        exit 1
    fi
    echo "GNU Radio or Python's venv is missing. Installing with apt-get: $packages"
    install_packages $packages
}

# Debian installs mosquitto in /usr/sbin, which is not on every user's PATH.
has_program() {
    PATH="$PATH:/usr/sbin:/usr/local/sbin" command -v "$1" >/dev/null
}

install_test_programs() {
    local packages=""
    has_program mosquitto || packages+=" mosquitto"
    has_program openssl || packages+=" openssl"
    has_program rtl_433 || packages+=" rtl-433"
    "$python" -c 'import SoapySDR' 2>/dev/null || [ -n "${CONDA_PREFIX:-}" ] || packages+=" python3-soapysdr"
    [ -n "$packages" ] || return 0
    if ! command -v apt-get >/dev/null; then
        echo "Some tests will be skipped until these are installed:$packages" >&2
        return
    fi
    echo "Installing the programs that the tests start, with apt-get:$packages"
    install_packages $packages
    # The package enables a system-wide broker, but the tests start their own. An earlier installation is not touched.
    if [[ $packages == *mosquitto* ]]; then
        if [ -d /run/systemd/system ]; then
            run_as_root systemctl disable --now --quiet mosquitto
        else
            run_as_root env PATH="$PATH:/usr/sbin:/sbin" sh -c \
                'invoke-rc.d --quiet mosquitto stop; update-rc.d mosquitto disable' ||
                echo "Cannot disable the mosquitto service, which the tests do not need." >&2
        fi
    fi
}

# PyPI's torch for Linux depends on several gigabytes of CUDA libraries, which only a GPU can use.
install_cpu_torch() {
    if .venv/bin/python -c 'import torch' 2>/dev/null || nvidia-smi -L >/dev/null 2>&1; then return; fi
    [ "$(uname -sm)" = "Linux x86_64" ] || return 0
    local cpu_torch
    cpu_torch=$(scripts/find_cpu_torch.sh .venv/bin/python)
    if [ -n "$cpu_torch" ]; then
        $pip install -q "$cpu_torch"
    else
        $pip install -q torch --index-url https://download.pytorch.org/whl/cpu || true
    fi
}

# Debian's python3-matplotlib binds mpl_toolkits to its own directory at start-up, from a .pth file. A newer Matplotlib
# in .venv then fails to import Axes3D, and warns. The .pth files of .venv run first, so this one takes precedence.
prefer_venv_mpl_toolkits() {
    local site_packages
    site_packages=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
    if [ -d "$site_packages/mpl_toolkits" ]; then
        echo "import mpl_toolkits" >"$site_packages/fsei-mpl-toolkits.pth"
    fi
}

python=$(find_gnuradio_python) || { install_gnuradio; python=$(find_gnuradio_python); }
if [[ ,${1:-}, == *,test,* ]]; then install_test_programs; fi
[ -x .venv/bin/python ] || "$python" -m venv --system-site-packages .venv
pip=".venv/bin/python -m pip --disable-pip-version-check"

echo "Installing gr-fsei into .venv, which takes a few minutes the first time"
install_cpu_torch
# GNU Radio's bindings work only with the major version of NumPy that they were built for.
numpy=$("$python" -c 'import numpy; print(f"numpy=={numpy.__version__[0]}.*")')
$pip install -q "$numpy" -e ".${1:+[$1]}"
prefer_venv_mpl_toolkits
# Compiles and caches the Numba kernels, so that the first command does not wait for them. Two processes share the
# work, which takes about a minute.
.venv/bin/python -c '
from fsei_core import jit
from fsei_core.features.registry import iterate_extractor_types
jit.load_kernels(*iterate_extractor_types())' &
.venv/bin/python -c '
from fsei_core import icvmd, jit, load_model, vmd
from fsei_core.detection.offline import detect_bursts
from fsei_core.features.generic import GenericExtractor
from fsei_training.labeling.linkage import compute_linkage
jit.load_kernels(compute_linkage, detect_bursts, icvmd, load_model, vmd, excluded=[GenericExtractor])'
wait $!
