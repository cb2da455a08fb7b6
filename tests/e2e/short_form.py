"""The pytest plugin that cuts a tier to its short form, to keep `scripts/test` quick. `--all` does not use it.

A name here is that of a test module or a test function. A tier that is not listed runs whole.
"""

import re
from pathlib import Path

import pytest
from shared_suite import names

# These tiers mostly repeat another's tests in a new setting, so they keep only what that setting could break.
ONLY = {
    "local, as an ordinary user": """
        test_boundaries test_configuration test_images test_run test_soak test_suspension test_usual_tree
        test_disk_volumes test_mounts test_containerfiles test_a_snapshot_has_what_the_run_made_of_it
    """,
    "postgres": """
        test_frozen test_manual test_plugins test_postgres test_projects test_turns test_retention test_project_reuse
        test_stalled_store test_store_faults test_a_name_keeps_its_last_two_and_goes_back_when_one_is_deleted
        test_results_count_against_the_quota_and_go_with_their_project
    """,
    "k8s": """
        test_a_run_is_served_as_its_mode_says
        test_the_host_has_only_the_rights_that_it_needs
        test_values_that_cannot_work_are_refused_before_anything_is_installed
        test_values_that_would_break_or_weaken_the_release_are_refused
        test_the_pods_take_more_containers_and_labels_but_keep_their_selector
        test_the_ingress_and_the_monitor_lead_to_the_api_over_tls
        test_a_new_key_or_certificate_reaches_the_pods_and_replaces_none
        test_the_boundaries_from_inside_a_pod
        test_a_policy_that_opens_more_refuses_the_run_and_ours_is_mended
        test_the_guest_admits_only_a_host
        test_the_next_host_takes_a_run_over_only_from_the_guest_that_was_pinned
        test_a_pooled_pod_with_another_owner_is_not_attested
        test_a_project_has_a_namespace_with_its_quota_and_its_longest_deadline
        test_an_unenforced_network_is_refused_to_an_embedded_run_too
        test_any_replica_serves_any_call_and_any_sandbox
        test_a_snapshot_starts_a_pod_through_another_replica
        test_it_runs_once_for_starts_at_once_and_every_run_begins_from_its_result
        test_killing_a_replica_in_a_turn_loses_no_run_and_no_event
        test_curl_python_and_static_go_need_no_proxy_settings
        test_a_credential_replaces_whatever_the_sandbox_sends
        test_neither_the_workspace_nor_a_command_can_change_the_policy
    """,
}
# These tiers leave out their slowest tests.
WITHOUT = {
    "local": """
        test_a_running_server_prunes_every_key_of_an_old_epoch test_a_run_ends_when_redis_has_lost_its_epoch
        test_a_redis_that_hangs_fails_a_create_in_time test_a_gibibyte_each_way_slowly_in_flat_memory
        test_every_byte_arrives_through_the_command_line_too test_long_work_shows_progress_on_a_terminal_only
    """,
    "services": """
        test_a_gibibyte_goes_through_the_drive_in_flat_memory test_it_follows_the_providers_keys_and_outlasts_its_outage
        test_a_login_lasts_through_its_tokens_and_the_trail_names_the_person
        test_a_credential_is_rotated_in_vault_while_a_run_makes_requests
    """,
    "agent": """
        test_failures_are_reported_and_nobody_waits_for_ever test_a_conversation test_choosing_an_agent
        test_a_person_uses_it_at_a_terminal test_it_calls_the_runs_connector test_the_acp_harness_passes_its_suite
        test_from_the_pool_it_works_is_interrupted_and_runs_out_of_budget test_a_subagent_is_held_to_the_policy_too
        test_it_resumes_from_a_snapshot_and_takes_nothing_that_was_planted_there
        test_its_commands_get_what_the_runs_own_do test_a_model_that_never_answers_whole_fails_the_turn_in_good_time
        test_an_answer_that_breaks_off_once_does_not_fail_the_turn
        test_gemini_is_not_given_connectors_together_with_planted_settings
    """,
    "clients": """
        test_a_worker_killed_before_it_learns_of_its_run_makes_no_second
        test_the_run_ends_even_if_temporal_runs_no_more_of_the_workflow
        test_a_sandbox_that_has_ended_is_replaced_and_its_artifacts_are_kept
    """,
    "package": """
        test_a_faulty_plugin_fails_its_suite test_apt_installs_a_package_that_makes_a_user
        test_adding_a_plugin_to_the_image test_keeping_identities_in_redis
        test_the_small_kinds_are_made_built_and_checked_too
    """,
}


def pytest_configure():
    modules = list(Path(__file__).parent.rglob("test_*.py"))
    known = {module.stem for module in modules}
    known |= {name for module in modules for name in re.findall(r"def (test_\w+)", module.read_text())}
    if stale := set(" ".join([*ONLY.values(), *WITHOUT.values()]).split()) - known:
        raise pytest.UsageError(f"short_form.py names tests that do not exist: {sorted(stale)}")


def pytest_collection_modifyitems(config, items):
    tier = config.getini("short_form")

    def is_kept(item):
        return names(item, ONLY[tier]) if tier in ONLY else not names(item, WITHOUT.get(tier, ""))

    config.hook.pytest_deselected(items=[item for item in items if not is_kept(item)])
    items[:] = filter(is_kept, items)
