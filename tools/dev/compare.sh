# ./dev compare: builds what a measurement needs, and starts it.
# shellcheck shell=bash disable=SC2154 # ./dev sets root, jobs and caller

compare_layers() {
    local script status=0 scripts=(bench/layers/*_layer.py)
    if (($# > 0)); then
        [[ -f bench/layers/${1,,}_layer.py ]] ||
            die "name a layer: $(basename -s _layer.py "${scripts[@]}" | xargs)"
        scripts=("bench/layers/${1,,}_layer.py")
    fi
    need_layers
    need_test_tools
    build_tests "$root/test"
    local directory
    directory=$(realpath "$root/test")
    for script in "${scripts[@]}"; do
        PYTHONPATH=$directory/python PYTHONPYCACHEPREFIX=$directory/pycache \
            "$python" "$script" --build "$directory" "${@:2}" || status=$?
        echo
    done
    return "$status"
}

# compare_own --NAME [ARGUMENT...]: runs the program in bench/NAME.
compare_own() {
    local targets=("bench_${1#--}")
    need_build_tools
    build "$root/recovery" -DALLFOLD_TESTS=ON -DALLFOLD_CUDA=OFF
    "$root/recovery/bin/${targets[0]}" "${@:2}"
}

command_compare() {
    if [[ ${1:-} == --layers ]]; then
        compare_layers "${@:2}"
        return
    elif [[ ${1:-} == --recovery || ${1:-} == --survive ]]; then
        compare_own "$@"
        return
    fi
    need_build_tools
    need_commands python3
    local directory=$root/release options=()
    [[ " $* " != *" --network "* ]] || need_cluster_tools
    if [[ " $* " == *" --aggregate "* ]]; then
        need_cluster_tools
        local targets=(allfold_cli bench_echo bench_load)
        directory=$root/recovery options=(-DALLFOLD_TESTS=ON -DALLFOLD_CUDA=OFF)
    fi
    build "$directory" "${options[@]}"
    python3 bench/compare/main.py --build "$directory" --cache "$root/peers" "$@"
}
