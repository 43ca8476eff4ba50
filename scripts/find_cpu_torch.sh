#!/usr/bin/env bash
# Prints a requirement for the newest CPU build of torch that pip's configured indexes have, or nothing if they have none.
# Usage: scripts/find_cpu_torch.sh PYTHON
set -euo pipefail

versions=$("$1" -m pip index versions torch 2>/dev/null || true)
if [[ $versions =~ [0-9.]+\+cpu ]]; then
    echo "torch==${BASH_REMATCH[0]}"
fi
