"""Replays the fuzzers' seeds, their corpus, and every input that has found a fault."""

import re

import pytest
from fuzz import fuzzers

# For each target, functions that only a well-formed input reaches. If one is missed, mend the seeds.
DEPTHS = {
    "9p": "serve_readdir serve_renameat fid_preserve tree_rewind",
    "agent": "cp_receive cp_send agent_result serve_put serve_get relay hand_over tunnel_open",
    "control": "template_become arch_dump_cpu disk_serve_request checkpoint_rewind client_call",
    "elf": "space_write push_pointers",
    "loader": "entry_long_mode entry_protected_mode entry_real_mode command_line_make",
    "machine": "store_erase flows_make_reset mac_mask_received greeting_answer to_host_send balloon_move "
    "hvc_receive serve_write uart_receive_break store_rewind card_fence card_hang_up session_rewind",
    "saved": "saved_file_spool incoming_await_go seal_matches session_archive template_become store_write",
    "syscalls": "space_reset space_clear serve_attributes await_files use_host lookup_open deliver_pending",
    "wali": "call_execve call_ioctl call_mremap call_setsockopt memory_recover",
}


@pytest.mark.parametrize("target", fuzzers.seeds.TARGETS)
def test_kept_inputs_go_deep_and_find_nothing(target, tmp_path):
    fuzzers.write_inputs(tmp_path / "corpus", fuzzers.kept_inputs(target))
    result = fuzzers.replay(target, tmp_path)
    assert result.returncode == 0, result.stderr.partition("COVERAGE:")[0]
    reached = set(re.findall(r"^COVERED_FUNC: .* edges: \S+ (\S+)", result.stderr, re.MULTILINE))
    assert set(DEPTHS[target].split()) <= reached


def test_every_found_input_belongs_to_a_target():
    assert {path.name.partition("-")[0] for path in (fuzzers.HERE / "found").iterdir()} <= set(DEPTHS)
