# Builds the addon for every platform, packs one tarball with them all, and runs that on each.
name: Prebuilds

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, targets: linux-x64 linux-x64-musl linux-arm64 }
          - { os: macos-15, targets: host }
          - { os: macos-15-intel, targets: host }
          - { os: windows-2022, targets: host }
    runs-on: ${{ matrix.os }}
    env:
      # The oldest that the prebuilt llama.cpp runs on.
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - run: npm ci --ignore-scripts
      - run: npm run prebuilds -- ${{ matrix.targets }}
      - uses: actions/upload-artifact@v4
        with:
          name: prebuilds-${{ matrix.os }}
          path: prebuilds

  pack:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - uses: actions/download-artifact@v4
        with:
          pattern: prebuilds-*
          path: prebuilds
          merge-multiple: true
      - run: npm ci
      - run: scripts/test-package
      - run: mkdir out && npm pack --pack-destination out && cp -r test/package/{smoke,gguf}.mjs test/fixtures/gguf/llama out
      - uses: actions/upload-artifact@v4
        with:
          name: tarball
          path: out

  run:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2022]
        node: [20, 24]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/setup-node@v4
        with:
          node-version: ${{ matrix.node }}
      - uses: actions/download-artifact@v4
        with:
          name: tarball
      - run: echo '{}' >package.json && npm install --ignore-scripts ./pagewise-*.tgz && node smoke.mjs
      - run: node gguf.mjs llama
      - name: On musl
        if: matrix.os == 'ubuntu-24.04'
        run: |
          docker run --rm --volume "$PWD:/project" --workdir /project node:${{ matrix.node }}-alpine node smoke.mjs
