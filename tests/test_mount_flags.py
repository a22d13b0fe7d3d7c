"""Mistakes in --mount and --chown, which are found before any VM starts."""

import pytest


@pytest.mark.parametrize(
    ("specs", "words"),
    [
        (["."], "lacks a path"),
        ([":/x"], "lacks a path"),
        ([".:x"], "cannot end in ':x'"),
        ([".:/x:cow"], "cannot end in ':cow'"),
        ([".://."], "cannot replace the guest's root"),
        ([".:/a/../b"], "cannot have '..'"),
        ([".:/" + "x" * 300], "over 255 bytes"),
        (["missing:/x"], "cannot share missing: No such file"),
        ([".:/x", "..:/x/:ro"], "two --mount flags name /x"),
    ],
)
def test_bad_mount_is_named(home, tmp_path, specs, words):
    result = home.lkvm("run", "-i", "base", *(f"--mount={spec}" for spec in specs), check=False, cwd=tmp_path)
    assert result.returncode == 128 and words in result.stderr


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        (["run", "--mount", ".:/x", "--nodefaults"], "--nodefaults"),
        (["cp", "--chown", "app", "vm:/a", "b"], "for a copy into a guest"),
        (["restore", "--m", "many", "file"], "takes a number"),
    ],
)
def test_usage_error_is_named(home, argv, words):
    result = home.lkvm(*argv, check=False)
    assert result.returncode == 129 and words in result.stderr
