# Sourced by the scripts beside it, with $root set to the top of the checkout.
# Each step does nothing if its work is done, and otherwise says what it does.

say() { printf 'recallwatch: %s\n' "$*" >&2; }

# The pinned numpy has no wheels for a Python after 3.14.
is_supported() {
    "$1" -c 'import sys, ensurepip; sys.exit(not (3, 11) <= sys.version_info < (3, 15))' 2>/dev/null
}

find_python() {
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11 python3.14}; do
        if is_supported "$candidate"; then
            echo "$candidate"
            return
        fi
    done
    say "Python 3.11, 3.12, 3.13 or 3.14 is needed, with its venv module (on Debian or Ubuntu: apt-get install python3-venv)."
    say "If one is installed under another name, set PYTHON to it."
    return 1
}

# setup_python run|dev: .venv with the pinned dependencies; dev adds those of the tests.
setup_python() {
    venv="$root/.venv"
    # The path is part of the stamp, since the install points at this checkout.
    stamp=$({ echo "$root"; cat "$root/pyproject.toml" "$root/constraints.txt"; } | cksum)
    case $(cat "$venv/installed" 2>/dev/null) in
        "$stamp dev" | "$stamp $1") return ;;
    esac
    if ! is_supported "$venv/bin/python" || ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python)
        say "Creating a virtual environment in .venv."
        "$python" -m venv --clear "$venv"
    fi
    target=$root
    if [ "$1" = dev ]; then target="$root[dev]"; fi
    say "Installing the pinned dependencies into .venv. This takes a minute, once."
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check -c "$root/constraints.txt" -e "$target" >&2
    echo "$stamp $1" >"$venv/installed"
}

has_redis() {
    for server in redis-server valkey-server; do
        if "$server" --version 2>/dev/null | grep -Eq 'v=([7-9]|[1-9][0-9])\.'; then return; fi
    done
    return 1
}

redis_from_conda() {
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    say "Installing conda-forge's Redis into .redis."
    "$conda" create --yes --quiet --prefix "$root/.redis/conda" --override-channels -c conda-forge redis-server >&2 &&
        link_redis "$root/.redis/conda/bin/redis-server"
}

redis_from_apt() {
    command -v apt-get >/dev/null || return
    sudo=
    if [ "$(id -u)" != 0 ]; then sudo=sudo; fi
    # redis-tools holds the server program under another name; redis-server would also start a system service.
    say "Installing Redis with: ${sudo:+sudo }apt-get install redis-tools"
    $sudo apt-get update -qq >&2 && $sudo apt-get install -qq --yes redis-tools >&2 && link_redis /usr/bin/redis-check-rdb
}

redis_from_homebrew() {
    command -v brew >/dev/null || return
    say "Installing Redis with: brew install redis"
    brew install redis >&2 && has_redis
}

link_redis() {
    mkdir -p "$root/.redis/bin" && ln -sf "$1" "$root/.redis/bin/redis-server" && has_redis
}

# Puts Redis 7.0 or newer, or Valkey, on PATH. Fails if there is no way to get one.
setup_redis() {
    PATH="$root/.redis/bin:$PATH"
    export PATH
    has_redis || redis_from_conda || redis_from_apt || redis_from_homebrew
}

# Puts Apache Kvrocks on PATH, after setup_redis. Debian does not package it.
setup_kvrocks() {
    if command -v kvrocks >/dev/null; then return; fi
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    say "Installing conda-forge's Kvrocks into .redis."
    "$conda" create --yes --quiet --prefix "$root/.redis/kvrocks" --override-channels -c conda-forge 'kvrocks>=2.14' >&2 &&
        mkdir -p "$root/.redis/bin" && ln -sf "$root/.redis/kvrocks/bin/kvrocks" "$root/.redis/bin/kvrocks"
}

# Puts Docker Compose on PATH, after setup_redis. The tests use it only to resolve docker-compose.yml.
setup_compose() {
    if docker-compose version --short 2>/dev/null | grep -qv '^1\.'; then return; fi
    conda=$(command -v micromamba || command -v mamba || command -v conda) || return
    say "Installing conda-forge's Docker Compose into .redis."
    "$conda" create --yes --quiet --prefix "$root/.redis/compose" --override-channels -c conda-forge docker-compose >&2 &&
        mkdir -p "$root/.redis/bin" && ln -sf "$root/.redis/compose/bin/docker-compose" "$root/.redis/bin/docker-compose"
}
