# The SDK as pip installs it: from a wheel, and from a git URL. The repository is a copy of the working tree.
SDK_TESTS := build/tests/sdk
SDK_SOURCES := python/pyproject.toml python/hyperfork/py.typed $(wildcard python/hyperfork/*.py)
SDK_PIP := $(PYTHON) -m pip -q --disable-pip-version-check
SDK_GIT := git -C $(SDK_TESTS)/repository -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false
TEST_INPUTS += $(SDK_TESTS)/wheel/hyperfork/py.typed $(SDK_TESTS)/git/hyperfork/py.typed

$(SDK_TESTS)/wheel/hyperfork/py.typed: $(SDK_SOURCES) | setup-python
	rm -rf $(SDK_TESTS)/dist $(SDK_TESTS)/wheel
	$(SDK_PIP) wheel --no-deps --wheel-dir $(SDK_TESTS)/dist ./python
	$(SDK_PIP) install --target $(SDK_TESTS)/wheel $(SDK_TESTS)/dist/*.whl

$(SDK_TESTS)/git/hyperfork/py.typed: $(SDK_SOURCES) | setup-python
	rm -rf $(SDK_TESTS)/repository $(SDK_TESTS)/git
	git init -q $(SDK_TESTS)/repository
	cp --parents $(SDK_SOURCES) $(SDK_TESTS)/repository
	$(SDK_GIT) add .
	$(SDK_GIT) commit -q --no-verify -m 'Add the SDK'
	$(SDK_PIP) install --target $(SDK_TESTS)/git "git+file://$$PWD/$(SDK_TESTS)/repository#subdirectory=python"

TEST_INPUTS += $(SDK_TESTS)/prefix/bin/lkvm
$(SDK_TESTS)/prefix/bin/lkvm: install-inputs
	@$(MAKE) -s -o install-inputs install PREFIX=/prefix DESTDIR=$(SDK_TESTS)
