"""Who owns a shared file when the monitor cannot give it away."""

import itertools
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest
import share_client
from share_client import ROOT, serving

MONITOR = 4000 if os.geteuid() == 0 else os.geteuid()


@pytest.fixture
def serve(monkeypatch):
    """Serves a folder as a user who is not root, and who has to reach both it and the server."""
    with tempfile.TemporaryDirectory() as top:
        folder = Path(top, "shared")
        folder.mkdir()
        os.chown(folder, MONITOR, -1)
        os.chmod(top, 0o755)
        monkeypatch.setattr(share_client, "SERVER", shutil.copy(share_client.SERVER, top))
        identity = {"user": MONITOR, "group": MONITOR, "extra_groups": []} if os.geteuid() == 0 else {}
        yield lambda: serving(folder, top, **identity)


def owner(client, *names):
    attributes = client.stat(client.walk(*names))
    return attributes.user, attributes.group


@pytest.mark.parametrize("user", [7, MONITOR])
def test_what_a_user_makes_is_that_users(serve, user):
    with serve() as client:
        client.start(user)
        client.create("file", mode=0o444, group=8)
        client.create("closed", mode=0, group=8)
        client.call("mkdir", "IsII", ROOT, "folder", 0o755, 8)
        client.call("symlink", "IssI", ROOT, "link", "file", 8)
        client.call("mknod", "IsIIII", ROOT, "socket", stat.S_IFSOCK | 0o755, 0, 0, 8)
        for side in (client, client.fork()):
            assert {owner(side, name) for name in ("file", "closed", "folder", "link", "socket")} == {
                (user, 8)
            }
    with serve() as client:
        assert owner(client, "file") == owner(client, "folder") == (user, 8)


def test_chown_lasts_and_can_be_undone(serve):
    with serve() as client:
        file = client.create("file", mode=0o444)
        client.change(file, user=7)
        client.change(file, group=8)
    with serve() as client:
        assert owner(client, "file") == (7, 8) and client.stat(client.walk("file")).mode & 0o777 == 0o444
        client.change(client.walk("file"), user=0, group=0)
        assert owner(client, "file") == (0, 0)


def test_new_file_does_not_inherit_the_owner_of_an_old_inode(serve):
    with serve() as client:
        for user in (7, 0):
            client.call("attach", "IIssI", 100 + user, 2**32 - 1, "", "", user)
            client.call("symlink", "IssI", 100 + user, "link", "file", user)
            assert owner(client, "link") == (user, user)
            client.call("unlinkat", "IsI", ROOT, "link", 0)


def test_shares_owner_has_the_monitors_files_and_is_saved(serve):
    with serve() as client:
        client.call("attach", "IIssI", 100, 2**32 - 1, "", "owner-7", 0)
        client.create("roots")
        saved = client.save()
    with serve() as client:
        client.numbers = itertools.count(200)
        client.load(saved)
        assert (owner(client)[0], owner(client, "roots")[0]) == (7, 0)
