"""hyperfork-mcp from its command line to its guest, through the official client."""

import pytest
from sdk.lab import eventually, inside, live


@pytest.mark.long
@pytest.mark.parametrize("given", [False, True])
def test_guest_has_only_what_the_flags_give_and_can_go_back(home, tmp_path, given):
    from sdk.mcp_client import converse, say  # slow to import, even where the test is left out

    async def conversation(client):
        cards = await say(client, "run_command", command="ls /sys/class/net")
        mounts = await say(client, "run_command", command="cat /proc/mounts")
        assert ("eth0" in cards, " 9p " in mounts) == (given, given)
        assert ("mine" in await say(client, "read_file", not given, path="/work/file")) == given
        await say(client, "run_command", True, command="fork")
        await say(client, "run_code", code="x = 1")
        await say(client, "write_file", path="/new/file", content="kept")
        await say(client, "fork", name="good")
        assert "go_back" in await say(client, "run_command", True, command="rm -r /new; /bin/done 7")
        await say(client, "go_back", name="good")
        assert await say(client, "run_code", code="x, open('/new/file').read()") == "value:\n(1, 'kept')"

    (tmp_path / "file").write_text("mine")
    with inside(home):
        flags = ["--network", "--mount", f"{tmp_path}:/work:ro"] if given else []
        converse(["-m", "hyperfork.mcp", *flags], conversation)
    eventually(lambda: not live(home))
