"""Which of the local runtime's tests run on Kubernetes, and where. A new test does, unless it is named here."""

import inspect
import re

LOCAL_ONLY = {
    "it is about no runtime, or brings its own": """
        test_configuration test_images test_package test_plugins test_postgres test_takeover test_frozen test_manual
        test_vm test_retention test_store_faults test_stalled_store test_project_reuse test_recorded_secrets
        test_store_scale test_drive_faults test_instances test_wrappers test_plugin_checksums test_package_sdk
        test_grants test_drain test_containerfiles test_runtimes test_package_runtime test_epoch_store
        test_sign_on test_model_routes test_secrets test_sinks test_reload test_roles
        test_policies_are_asked_in_order_and_cannot_widen_a_ceiling
        test_the_store_can_neither_redirect_it_nor_keep_it_past_the_end
        test_its_settings_are_checked_and_it_passes_its_suite
        test_fair_shares test_include_check test_connections test_passing test_log_lines test_drive_project
        test_an_admin_key_file_reads_like_any_other_secret
        test_a_slow_handshake_does_not_skip_the_check_of_the_name
        test_a_turn_whose_harness_throws_has_its_text_so_far
        test_a_turn_costs_the_same_after_many_earlier_events
        test_an_index_of_the_first_format_is_replaced
        test_a_search_reads_what_a_byte_order_mark_announces_and_owns_up_to_the_rest
        test_a_wrong_port_is_named_before_any_server_is_asked
        test_a_bad_setting_names_its_cause_and_shows_no_secret
        test_an_entry_that_is_too_wide_is_refused_wherever_it_is_given
        test_the_quota_holds_under_uploads_at_once_and_across_hosts
        test_search_is_ranked_current_and_takes_no_operator
        test_text_that_the_index_has_no_room_for_is_owned_up_to
        test_a_bad_request_to_the_drive_names_its_cause
        test_a_gibibyte_goes_through_the_drive_in_flat_memory
        test_a_tar_file_that_no_snapshot_could_be_is_refused_with_the_cause
        test_a_host_with_no_storage_says_so_before_any_work test_a_full_disk_leaves_the_name_where_it_was
    """,
    "it is about how the local runtime builds a sandbox; test_k8s_pods.py has the boundaries of a Pod": """
        test_suspension test_machine_memory test_disk_volumes test_mounts
        test_a_pooled_sandbox_gives_way_until_it_is_claimed
        test_a_paged_listing_reads_its_folder_once
        test_a_host_that_is_killed_in_the_middle_holds_up_nobody
        test_runs_share_one_copy_of_the_home_folder_unless_they_cannot
        test_a_command_that_runs_out_of_files_is_told_of_that_limit
        test_a_small_disk_limits_only_what_is_copied_from_the_volume
        test_a_full_disk_leaves_the_earlier_results_and_says_so
        test_the_drive_is_no_way_round_either_rule
        test_is_neither_root_nor_the_caller_on_the_host
        test_sees_no_file_of_the_host_but_its_programs
        test_has_no_network
        test_cannot_reach_another_sandbox
        test_only_the_volumes_are_writable
        test_hard_links_cross_the_writable_folders
        test_sys_shows_only_processors_memory_and_the_runs_cgroups
        test_var_and_run_hold_nothing_of_the_machine
        test_maven_starts_and_an_edited_settings_file_stays_hidden
        test_etc_has_only_the_packaged_files_that_all_may_read
        test_etc_follows_the_packages_and_a_living_run_keeps_its_own
        test_the_system_stays_unwritable_under_shared_uid
        test_the_calls_that_containers_allow_reach_the_kernel
        test_bubblewrap_may_be_installed_under_tmp
        test_a_run_can_change_none_of_its_limits_and_sees_no_other_cgroup
        test_a_strict_umask_hides_neither_the_limits_nor_etc
        test_its_cgroups_lie_beneath_the_callers
        test_limits_change_while_a_run_lives
        test_without_a_cgroup_it_refuses_until_that_is_accepted
        test_an_accepted_mode_is_used_only_where_it_is_needed
        test_without_ids_of_its_own_it_refuses
        test_inside_a_container_that_masks_proc_it_says_so
        test_the_boundaries_hold_beside_a_sidecar
        test_a_pool_that_cannot_fill_says_why
        test_a_create_that_fails_names_its_run
        test_a_missing_or_wrong_binary_is_named
        test_long_work_shows_progress_on_a_terminal_only
    """,
    "a Pod has a listener for each port that a name may be reached on": """
        test_any_port_is_judged_and_plain_http_reads_its_refusal
        test_a_guard_against_request_forgery_takes_the_address_for_a_public_one
        test_an_address_that_no_name_has_leads_nowhere
        test_closed_connections_do_not_use_up_the_ports
        test_an_own_server_shares_its_port_with_an_allowed_host
        test_a_flood_of_names_is_forgotten_but_one_in_use_is_not
    """,
    "Kubernetes has no process limit for a Pod": """
        test_limit_reports
        test_the_process_limit_bites
        test_the_guest_answers_when_no_process_can_start
    """,
    "a Pod that passes its disk or memory limit is ended whole": """
        test_a_run_outlives_a_command_that_ran_out_of_memory
        test_the_disk_limit_covers_every_volume_together
        test_empty_files_are_limited_too
        test_a_limit_that_was_hit_is_named
        test_each_command_that_hits_a_limit_names_it_and_no_other_does
        test_a_turn_that_hits_a_limit_names_it
        test_input_that_does_not_fit_stops_the_run_before_its_command
        test_uploads_past_the_disk_limit_are_refused_and_the_old_file_stays
        test_a_hard_link_without_room_for_its_new_contents_keeps_the_old
        test_too_many_files_name_the_limit_on_files
        test_a_run_that_did_not_get_its_files_saves_nothing
    """,
    "a Pod outlives its host; test_k8s_replicas.py has what happens then": """
        test_after_kill_9_nothing_survives_and_the_next_start_clears_only_what_it_left
        test_after_kill_9_each_command_turn_and_approval_has_an_end
        test_after_kill_9_a_run_shows_its_last_known_usage
        test_the_very_next_start_clears_a_killed_run
        test_after_a_crash_the_next_host_revokes_and_removes_everything
        test_a_server_killed_at_any_moment_of_its_work_leaks_nothing
        test_stopping_ends_the_runs_and_a_restart_keeps_their_records
        test_a_host_that_is_killed_during_a_save_leaves_no_broken_snapshot
        test_snapshots_in_a_bucket_reach_every_host_and_a_killed_one_leaves_nothing
        test_a_run_is_saved_when_its_server_stops
        test_a_killed_server_has_kept_the_output_of_the_commands_that_had_finished
        test_artifacts_outlive_an_idle_end_and_a_stop_of_the_server
    """,
    "it starts more sandboxes than one small node can in good time": """
        test_soak test_strain test_random_edits test_gateway_shares
        test_an_artifact_that_a_filter_writes_is_whole
        test_every_byte_arrives_through_the_command_line_too
        test_a_kill_at_any_moment_of_the_start_leaks_nothing
        test_twenty_at_once_on_a_new_state_folder
        test_twenty_claims_at_once_on_a_pool_of_three
    """,
    "its time limits are too short for a node that runs other tests at once": """
        test_failures_are_reported_and_nobody_waits_for_ever
    """,
    "it needs programs that the default image lacks": """
        test_acp test_acp_agents test_java_sizes_itself_by_the_run
        test_node_sizes_itself_by_the_run
        test_pip_and_npm_install test_node_and_java_need_no_proxy_settings test_psql test_redis_cli test_git_over_ssh
        test_git_and_make_find_their_work_as_they_left_it
        test_curl_wget_python_node_and_java_fetch
        test_node_still_reaches_its_own_loopback_and_is_told_of_a_refusal
    """,
}
# These count what the host has, and other tests have used the chart's before.
NEED_A_NEW_HOST = """
    test_projects test_drive test_drive_losses test_reconnecting test_clean_cuts test_snapshots
    test_setup test_kept_results
    test_lists_are_filtered_and_paged
    test_a_bad_request_names_its_cause_and_makes_no_run
    test_the_life_of_a_run
    test_only_its_own_terminal_drives_an_embedded_run
    test_nothing_is_left_for_the_next_run_or_on_the_host
"""
# These need a processor to themselves, as OpenCode does.
NEED_A_QUIET_NODE = """
    test_a_flood_of_requests_does_not_keep_a_thread_from_other_sandboxes
"""
TOUCHES_ITS_HOST = re.compile(
    r"serve\(|outside|Flaky|sandmoat\.(configure|state|started)|server\.(process|log|port|url)|\"ls\""
)


def names(item, listed):
    return bool({item.function.__module__, item.function.__name__} & set(listed.split()))


def place_of(item):
    """A test that needs nothing of a host but its API gets the chart's, and the others one of their own."""
    if item.get_closest_marker("every_mode"):
        return "chart"
    if any(names(item, listed) for listed in LOCAL_ONLY.values()):
        return None
    own = item.get_closest_marker("k8s") or item.get_closest_marker("agent") or names(item, NEED_A_NEW_HOST)
    return "own host" if own or TOUCHES_ITS_HOST.search(inspect.getsource(item.function)) else "chart"


def looks_at_the_node(item):
    return re.search(r"\b(commands_in|guest_of|processes_of)\(", inspect.getsource(item.function))
