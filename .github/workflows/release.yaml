# On a tag such as v0.1.0: builds a release for amd64 and arm64, pushes its image and chart to GitHub's registry,
# and attaches its files to a GitHub release.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions: {}

concurrency: release-${{ github.ref }}

defaults:
  run:
    shell: bash

env:
  REGISTRY: ghcr.io

jobs:
  # This job runs the build scripts of every crate, so it can write nothing.
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with:
          persist-credentials: false
      - uses: mamba-org/setup-micromamba@d7c9bd84e824b79d2af72a2d4196c7f4300d3476 # v3.0.0
        with:
          environment-name: release
          create-args: --override-channels --channel conda-forge kubernetes-helm=4.2.0 syft=1.44.0
      - name: Install buildah
        run: sudo apt-get update -qq && sudo apt-get install -y -qq buildah
      - name: Build
        # This shell has the tools that micromamba installed.
        shell: bash -leo pipefail {0}
        run: |
          release/build --tag "$GITHUB_REF_NAME" --repository "$REGISTRY/${GITHUB_REPOSITORY,,}" \
            -- --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
      - uses: actions/upload-artifact@bbbca2ddaa5d8feaa63e36b76fdaad77386f024f # v7.0.0
        with:
          name: ${{ matrix.arch }}
          path: dist
          if-no-files-found: error
          retention-days: 7

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@3e5f45b2cfb9172054b4087a40e8e0b5a5461e7c # v8.0.1
        with:
          path: built
      - name: Gather the files
        # Both jobs package the same chart, so one copy is kept.
        run: |
          for arch in amd64 arm64; do (cd "built/$arch" && sha256sum --check SHA256SUMS); done
          mkdir dist
          mv built/*/ballast-*-linux-* built/amd64/ballast-*.tgz dist
          (cd dist && sha256sum ballast-* >SHA256SUMS)
      - name: Push the image and the chart
        # The runner comes with buildah, helm and gh.
        env:
          TOKEN: ${{ github.token }}
        run: |
          repository=$REGISTRY/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          buildah login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$TOKEN"
          helm registry login --username "$GITHUB_ACTOR" --password-stdin "$REGISTRY" <<<"$TOKEN"
          buildah manifest create release
          for arch in amd64 arm64; do
            buildah manifest add release "oci-archive:dist/ballast-$version-linux-$arch.oci.tar"
          done
          buildah manifest push --all --rm release "docker://$repository:$version"
          helm push "dist/ballast-$version.tgz" "oci://$repository/charts"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          repository=$REGISTRY/${GITHUB_REPOSITORY,,} version=${GITHUB_REF_NAME#v}
          cat >notes.md <<TEXT
          Read the [changelog]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md), and then install with one of these:

              ballast install --image $repository:$version
              helm install ballast oci://$repository/charts/ballast --version $version -n ballast-system --create-namespace
          TEXT
          flags=(--repo "$GITHUB_REPOSITORY" --verify-tag --title "Ballast $version" --notes-file notes.md)
          if [[ $version == *-* ]]; then flags+=(--prerelease); fi
          gh release create "$GITHUB_REF_NAME" "${flags[@]}" dist/*
