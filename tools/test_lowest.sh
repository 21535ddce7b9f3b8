#!/usr/bin/env bash
# Run the tests with every direct dependency at its lowest allowed version. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
python3 -m venv "$venv"
source "$venv/bin/activate"
export NUMBA_CACHE_DIR="$venv/compiled"
pip install --quiet uv
uv pip install --resolution lowest-direct -e ".[test]"
pytest -n auto "$@"
