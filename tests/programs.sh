# Finds or installs the programs that tests start. Source it from the repository's root.

installed=$PWD/target/programs
PATH=$PATH:$installed/bin:/usr/sbin
# Debian keeps PostgreSQL's server off the PATH.
for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done

has() { command -v "$1" >/dev/null; }

# provide PROGRAM CONDA_PACKAGE DEBIAN_PACKAGE, where a package may be empty.
provide() {
    for manager in micromamba mamba conda; do
        if ! has "$1" && [ -n "$2" ] && has $manager; then
            [ -d "$installed/conda-meta" ] && verb=install || verb=create
            $manager $verb --quiet --yes --prefix "$installed" --override-channels --channel conda-forge "$2" >&2 || true
        fi
    done
    if ! has "$1" && [ -n "$3" ] && has apt-get && [ "$(id -u)" = 0 ]; then
        (apt-get update --quiet && apt-get install --quiet --yes --no-install-recommends "$3") >&2 || true
        for folder in /usr/lib/postgresql/*/bin; do PATH=$PATH:$folder; done
    fi
    has "$1" && return
    printf '\n*** %s is not on the PATH, and could not be installed. ***\n\n' "$1" >&2
    return 1
}

provide_postgres() { provide initdb postgresql postgresql; }
provide_pooler() { provide pgbouncer "" pgbouncer; }
provide_mysql() { provide mariadb-install-db "" mariadb-server; }
provide_mongodb() { provide mongod mongodb ""; }
provide_redis() { provide redis-server redis-server redis-server; }
provide_stores() { provide_postgres && provide_mongodb && provide_redis; }
