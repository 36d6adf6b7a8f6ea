#!/usr/bin/env bash
# Installs the last commit from a Git URL and from `cargo package` output, and has each binary deploy
# a repository, outside the checkout. It builds the agent twice, so CI runs only its first steps.
# Both builds share their dependencies, in a new folder or in $PACKAGING_TARGET_DIR.
#
#   tests/packaging.sh             everything
#   tests/packaging.sh --contents  only that the packages hold every file that the source embeds
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$checkout"

cargo package --quiet --locked --allow-dirty --no-verify --workspace --exclude ballast-harness --target-dir "$work"
for crate in "$work"/package/*.crate; do
  tar -xzf "$crate" -C "$work"
done
agent=$(echo "$work"/ballast-[0-9]*) model=$(echo "$work"/bundle-model-[0-9]*)
grep -oh 'file!("[^"]*")' "$agent/src/cli/install/manifests.rs" | cut -d'"' -f2 | while read -r file; do
  cmp "$agent/deploy/$file" "deploy/$file"
done
if [[ ${1:-} == --contents ]]; then exit; fi

# A package has none of the workspace's profiles, and under others every dependency would be built again.
awk '/^\[/ { is_profile = /^\[profile\./ } is_profile' Cargo.toml >"$work/profiles.toml"
target=$(readlink -m "${PACKAGING_TARGET_DIR:-$work/target}")
install=(cargo install --debug --locked --config "$work/profiles.toml" --target-dir "$target")
(cd "$work" && "${install[@]}" --root git --git "file://$checkout" ballast)
# The model is in no registry, so its own package stands in. That changes its entry in the lock file, and no other version.
stand_in=(--config "patch.crates-io.bundle-model.path='$model'")
(cd "$agent" && cargo update --quiet "${stand_in[@]}" bundle-model)
(cd "$work" && "${install[@]}" "${stand_in[@]}" --root crate --path "$agent")
for source in git crate; do
  (cd "$work" && "$source/bin/ballast" install --export | grep 'kind: Deployment')
  cargo demo --binary "$work/$source/bin/ballast"
done
