# A tag such as v0.1.0 builds the release, tries it on each system, and publishes it.
# A run that is started by hand only builds and tries. docs/install.md has the one-time setup.
name: Release

on:
  push:
    tags: ["v[0-9]*"]
  workflow_dispatch:

permissions: {}

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15-intel, macos-15]
    runs-on: ${{ matrix.runner }}
    # deploy/dist compiles everything twice.
    timeout-minutes: 150
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false

      - name: Install the Rust that Cargo.toml names
        run: |
          rust=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
          rustup toolchain install "$rust" --profile minimal --no-self-update
          rustup default "$rust"

      - name: Check that the tag is the version
        if: github.event_name == 'push'
        run: |
          version=$(cargo pkgid | sed 's/.*[#@]//')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but Cargo.toml has version $version."
            exit 1
          fi

      - name: Install Redis, which the training needs
        run: |
          if [ "$RUNNER_OS" = Linux ]; then
            sudo apt-get update
            sudo apt-get install --yes --no-install-recommends redis-server
          else
            brew install redis
          fi

      - run: deploy/package

      - run: tests/install --dist target/dist

      - name: Run the demo on CentOS 7
        if: runner.os == 'Linux'
        run: |
          tar -xzf target/dist/*-linux-gnu.tar.gz -C "$RUNNER_TEMP" --strip-components 1
          docker run --rm --network none --volume "$RUNNER_TEMP/fuseline:/fuseline:ro" \
            "quay.io/pypa/manylinux2014_$(uname -m)" /fuseline demo

      - name: Leave the source distribution to one runner
        if: matrix.runner != 'ubuntu-24.04'
        run: rm "target/dist/fuseline-$(cargo pkgid | sed 's/.*[#@]//').tar.gz"{,.sha256}

      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.runner }}
          # The dash leaves out the bare binary, which has the same name on every runner.
          path: target/dist/fuseline-*
          if-no-files-found: error

  github:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true

      - name: Attach the files to a release
        working-directory: dist
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum --check ./*.sha256
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*

  # Last, because PyPI never lets a file be replaced.
  pypi:
    needs: github
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: dist
          merge-multiple: true

      - name: Keep the wheels and the source distribution
        run: rm dist/*.sha256 dist/*-linux-gnu.tar.gz dist/*-apple-darwin.tar.gz

      - uses: pypa/gh-action-pypi-publish@release/v1
