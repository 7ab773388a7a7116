name: Wheels

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {machine: x86_64, runner: ubuntu-24.04}
          - {machine: aarch64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - run: ./dev wheel
      - name: Use it, with the digest that every machine must get
        shell: bash
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install build/dist/*.whl jax
          "$RUNNER_TEMP/venv/bin/python" tests/wheel/as_a_user.py | grep -F -f tests/wheel/demo-digest.txt
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.machine }}
          path: build/dist/*.whl
