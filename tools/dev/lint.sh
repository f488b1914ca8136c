# ./dev lint: the format, the linters and the compiler's warnings.
# shellcheck shell=bash disable=SC2154 # ./dev sets root, jobs and caller

# The project's files that match any of the patterns, committed or not.
files() {
    git ls-files --cached --others --exclude-standard -- "$@" | while read -r file; do
        [[ ! -f $file ]] || echo "$file"
    done
}

tidy_fully() {
    clang-tidy --quiet --extra-arg=-Wno-unknown-warning-option "$@"
}

tidy_quickly() {
    local limit=(-Xclang -analyzer-config -Xclang "max-nodes=${ANALYSER_NODES:-}")
    [[ -n ${ANALYSER_NODES:-} ]] || limit=()
    tidy_fully "${limit[@]/#/--extra-arg=}" "$@" &>/dev/null
}

# tidy_files "FILE..." [OPTION...]. An analyser that stops early may blame a function whose callers
# it has not seen, so a file that fails then is judged at the full depth.
tidy_files() {
    local names name status=0
    read -ra names <<<"$1"
    ((${#names[@]} == 1)) || ! tidy_quickly "${names[@]}" "${@:2}" || return 0
    for name in "${names[@]}"; do
        [[ -n ${ANALYSER_NODES:-} ]] && tidy_quickly "$name" "${@:2}" ||
            tidy_fully "$name" "${@:2}" || status=1
    done
    return "$status"
}

# tidy [OPTION...] [-- COMPILER FLAG...]: one run for the files of each line of standard input.
tidy() {
    export -f tidy_files tidy_quickly tidy_fully
    xargs -d '\n' -P "$jobs" -I {} bash -c 'tidy_files "$@"' tidy_files {} "$@" 2>&1 |
        sed -E '/^[0-9]+ warnings? generated/d'
}

# Joins the lines of standard input, since clang-tidy's start is a quarter of a file's time. The
# checks of va_list work only on the first file of a run, so a file that has one stays alone.
in_batches() {
    local names
    mapfile -t names
    grep -lE '\bva_(list|start|copy)\b' "${names[@]}" </dev/null || true
    { grep -LE '\bva_(list|start|copy)\b' "${names[@]}" </dev/null || true; } | xargs -r -n 8
}

lint_format() {
    files '*.c' '*.h' '*.cu' '*.cuh' '*.cpp' | xargs clang-format --dry-run -Werror
}

lint_python() {
    "$root/tools/bin/ruff" check --quiet . && "$root/tools/bin/ruff" format --quiet --check .
}

lint_types() {
    files '*.py' '*.pyi' ':!tests' | xargs "$root/tools/bin/mypy" --no-error-summary
}

lint_shell() {
    files '*.sh' dev .ci/run tools/abi | xargs shellcheck --external-sources
}

# The tests' own build, so that they need not compile it all again.
lint_warnings() {
    build_tests "$root/test" -DALLFOLD_WERROR=ON
}

lint_built_sources() {
    files '*.c' | while read -r file; do
        ! grep -qF "/$file\"" "$root/test/compile_commands.json" || echo "$file"
    done | in_batches | tidy -p "$root/test"
}

# As it is built, in one unit and the kernels: file by file, the C++ library takes minutes.
lint_emulator() {
    printf '%s\n' "$root"/test/tests/gpu/emulator/CMakeFiles/*/Unity/*.cxx \
        tests/gpu/emulator/kernels.cpp |
        tidy -p "$root/test" --config-file=.clang-tidy --header-filter=/tests/gpu/emulator/ \
            '--checks=-bugprone-suspicious-include,-clang-analyzer-*'
}

# Programs that are built against an installed library. The MPI contender needs a peer's mpi.h.
lint_other_sources() {
    files 'examples/*.c' 'bench/compare/*.c' ':!*_mpi.c' |
        tidy '--checks=clang-diagnostic-*' -- -std=gnu11 -D_GNU_SOURCE -Iinclude -Isrc -Wall -Wextra
}

command_lint() {
    need_build_tools
    need_lint_tools "$root/tools"
    need_checkout
    (($# > 0)) || set -- format python types shell warnings built_sources emulator other_sources
    local check failed=()
    for check in "$@"; do
        declare -F "lint_$check" >/dev/null || die "there is no check \"$check\""
        echo "lint: ${check//_/ }"
        "lint_$check" || failed+=("$check")
    done
    ((${#failed[@]} == 0)) || die "lint failed: ${failed[*]}"
    echo "lint: clean"
}
