# How ctest packs the tests. A busy test takes three of its slots and starts before those that
# mostly wait, which take one. ./dev gives it two slots more than busy tests can fill, so that the
# waiting is done beside the work.

# These use a third of a core at most. The first ones take longest.
set(long_waiting_tests cli_bench_cuda cli_run_faults faults_lagging faults_mismatch faults_stall
    heal launchers_mpi networks_mending startup)
set(waiting_tests aggregate_calls aggregate_edges aggregate_faults cluster_jobs disagreements emulated_faults emulated_gpu_nccl emulated_heal
    emulated_latecomers emulated_messages_faults faults_parts faults_senders fencing health join
    launchers_slurm launchers_variables memory messages_faults messages_leaving memory_poll
    networks_firewall networks_forgetting networks_meeting networks_rails networks_reaching record
    startup_network startup_settings striping survive waiter wires)

# These start first, or one of them would end alone.
set(long_tests collectives reduce_arm64 python_wheel release_packages torch_jobs)

# allfold_schedule(TEST...)
function(allfold_schedule)
  foreach(name IN LISTS ARGN)
    if(name IN_LIST long_tests)
      set_tests_properties(${name} PROPERTIES COST 4 PROCESSORS 3)
    elseif(name IN_LIST long_waiting_tests)
      set_tests_properties(${name} PROPERTIES COST 2)
    elseif(name IN_LIST waiting_tests)
      set_tests_properties(${name} PROPERTIES COST 1)
    else()
      set_tests_properties(${name} PROPERTIES COST 3 PROCESSORS 3)
    endif()
  endforeach()
endfunction()
