#!/bin/sh
# Usage: prometheus.sh TREE
# Unpacks Debian's Prometheus, promtool and node_exporter for the tests. Installing those packages
# would start servers that listen on every address.
set -eu

tree=$1

download() {
    # Newer suites keep promtool in a package of its own.
    # shellcheck disable=SC2046 # one word, or none
    (cd "$tree.part" && apt-get download -qq prometheus prometheus-node-exporter \
        $(apt-cache pkgnames promtool))
}

rm -rf "$tree" "$tree.part"
mkdir -p "$tree.part"
download || { "$(dirname "$0")/as-root.sh" apt-get update -qq && download; }
for package in "$tree.part"/*.deb; do
    dpkg-deb -x "$package" "$tree.part"
    rm "$package"
done
mv "$tree.part" "$tree"
