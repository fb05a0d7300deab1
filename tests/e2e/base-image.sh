#!/usr/bin/env bash
# Makes a base image from Debian's packages, for machines that reach no image registry. It needs root.
set -euo pipefail
image=${1:-codemode-test-base}
docker image inspect "$image" > /dev/null 2>&1 && exit 0

root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | head -n 1)
debootstrap --variant=minbase --include=python3,python3-venv,python3-pip,libseccomp2,ca-certificates \
    bookworm "$root" $mirror > /dev/null
# Without an overlay file system, every step of a build compares every file.
rm -rf "$root"/usr/share/{bash-completion,doc,info,lintian,locale,man,zoneinfo/right}/* "$root"/usr/lib/*/gconv/* \
    "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*_*
tar -C "$root" -c . | docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' - "$image"
