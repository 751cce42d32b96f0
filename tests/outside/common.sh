# Makes a scratch folder with a repository of the working tree, so that uncommitted changes are tested too.
root=$(cd "$(dirname "$0")/../.." && pwd)
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server" 2>/dev/null; rm -rf "$scratch"' EXIT
export CARGO_TARGET_DIR="$root/target/outside"

mkdir "$scratch/lily"
(cd "$root" && git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - -f -) |
    tar -x -C "$scratch/lily" -f -
git -C "$scratch/lily" init --quiet
git -C "$scratch/lily" add --all
git -C "$scratch/lily" -c user.name=test -c user.email=test@example.com commit --quiet --message snapshot
source="git = \"file://$scratch/lily\""
