#!/bin/sh
# Usage: install-server.sh DIRECTORY
# Installs a Redis or Valkey server, unless one is on PATH. The conda and apt methods put the
# executable in DIRECTORY/bin. The script starts no service.
set -eu

has_command() { command -v "$1" >/dev/null; }

install_with_conda() {
    for conda in micromamba mamba conda; do
        has_command $conda || continue
        echo "Installing redis-server from conda-forge into $install_directory, with $conda."
        $conda create --yes --quiet --prefix "$install_directory" \
            --override-channels --channel conda-forge redis-server && return
    done
    return 1
}

# The redis-server package contains only the service. The executable is redis-check-rdb in the
# redis-tools package, and runs as a server when it is invoked through a link named redis-server.
install_with_apt() {
    has_command apt-get || return 1
    if ! has_command redis-check-rdb; then
        echo "Installing the system package redis-tools, with apt-get."
        $sudo apt-get update -qq && $sudo apt-get install -y -qq redis-tools || return 1
    fi
    echo "Linking the server in the system package redis-tools into $install_directory."
    mkdir -p "$install_directory/bin" &&
        ln -sf "$(command -v redis-check-rdb)" "$install_directory/bin/redis-server"
}

# Usage: install_system_package PACKAGE_MANAGER COMMAND...
install_system_package() {
    has_command "$1" || return 1
    shift
    echo "Installing a system package: $*"
    "$@"
}

if has_command redis-server || has_command valkey-server; then exit; fi

install_directory=$PWD/$1
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
echo "Neither redis-server nor valkey-server is on PATH."
install_with_conda ||
    install_with_apt ||
    install_system_package brew brew install redis ||
    install_system_package dnf $sudo dnf install -y valkey ||
    install_system_package pacman $sudo pacman -S --noconfirm valkey ||
    install_system_package apk $sudo apk add redis ||
    {
        echo "Installation failed. Add redis-server or valkey-server to PATH and retry." >&2
        exit 1
    }
