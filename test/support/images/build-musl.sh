#!/bin/sh
# Builds BusyBox, and curl with Mbed TLS, from Debian's sources into ./bin. The system's apt settings stay as they are.
set -eu
top=$PWD
jobs=-j$(nproc)
mkdir -p apt/lists/partial apt/none bin include

. /etc/os-release
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $VERSION_CODENAME" "Origin: Debian" | head -n 1)
echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $VERSION_CODENAME main" >apt/sources.list
apt() {
  apt-get -qq -o Dir::Etc::SourceList="$top/apt/sources.list" -o Dir::Etc::SourceParts="$top/apt/none" \
    -o Dir::State::Lists="$top/apt/lists" -o Dir::Cache="$top/apt" -o APT::Sandbox::User="$(id -un)" "$@"
}
apt update
for name in busybox mbedtls curl; do
  apt source --download-only $name
  mkdir $name
  tar -xf ${name}_*.orig.tar.*[z2] -C $name --strip-components=1
done

# musl has no kernel headers.
ln -s /usr/include/linux /usr/include/asm-generic /usr/include/mtd "/usr/include/$(gcc -dumpmachine)/asm" include
cc="musl-gcc -isystem $top/include"

cd "$top/busybox"
make defconfig >/dev/null
sed -i 's/^CONFIG_TC=y/# CONFIG_TC is not set/' .config
make -s "$jobs" CC="$cc" EXTRA_CFLAGS=-w
cp busybox "$top/bin"
for applet in $(./busybox --list); do ln -s busybox "$top/bin/$applet"; done

make -s -C "$top/mbedtls/library" "$jobs" CC="$cc" CFLAGS='-O1 -w -fPIC'
cd "$top/curl"
./configure -q CC="$cc" CFLAGS='-O0 -w' LDFLAGS="-L$top/mbedtls/library" --with-mbedtls="$top/mbedtls" --disable-shared \
  --disable-dependency-tracking --disable-manual --with-ca-bundle=/etc/ssl/certs/ca-certificates.crt --without-ca-path PKG_CONFIG=false
make -s "$jobs" -C lib
make -s "$jobs" -C src
cp src/curl "$top/bin"
