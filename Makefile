# Every target first sets up what it needs: Debian's packages, and a Python environment in .venv.

PYTHON ?= python3
VENV ?= .venv
JOBS ?= 2
BUILD ?= build/ulx3s

BIN := $(abspath $(VENV))/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
PIP := "$(BIN)/python" -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST := "$(BIN)/python" -m pytest --numprocesses $(JOBS) --dist loadfile

# $(call missing,TEST,PACKAGE) is PACKAGE if the shell command TEST fails.
missing = $(shell $(1) >/dev/null 2>&1 || echo $(2))
PACKAGES = $(strip \
	$(call missing,$(PYTHON) -c 'import ensurepip',python3-venv) \
	$(call missing,command -v g++,g++) \
	$(call missing,command -v verilator,verilator) \
	$(call missing,command -v riscv64-unknown-elf-gcc,gcc-riscv64-unknown-elf))

# The long tests, in parts: `make test-full-compiler` runs one. `rest` is whatever no other part names.
BOARDS := $(basename $(notdir $(wildcard sw/litenpu/data/boards/*.toml)))
PARTS := compiler models rest faults $(BOARDS)
compiler := tests/sw/planning tests/sw/lowering
models := tests/sw $(addprefix --ignore=,$(compiler))
faults := tests/mutations
rest := tests $(addprefix --ignore=,tests/sw $(faults) tests/routed/test_boards.py)

.PHONY: demo test test-full test-routed lint setup system clean

demo: $(VENV)/.installed
	"$(BIN)/litenpu" demo

test: lint
	$(PYTEST)

test-full:
	$(MAKE) --keep-going test $(addprefix test-full-,$(PARTS))

test-full-%: setup
	$(if $(filter $*,$(PARTS)),,$(error There is no part "$*". The parts are: $(PARTS)))
	$(PYTEST) $(if $($*),-m full $($*),-m "full and board(name='$*')" tests/routed/test_boards.py)

test-routed: setup
	"$(BIN)/python" -m tests.routed "$(BUILD)"

lint: setup
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"

setup: $(VENV)/.installed-for-tests

system:
	@if [ -n "$(PACKAGES)" ]; then \
		echo "Installing $(PACKAGES)"; \
		$(SUDO) apt-get update -qq && \
		$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(PACKAGES) || \
		{ echo "Could not install system packages. As root, run: apt-get install $(PACKAGES)" >&2; exit 1; }; \
	fi

$(VENV)/.installed: pyproject.toml constraints.txt | system
	$(PYTHON) -m venv "$(VENV)"
	@echo "Installing LiteNPU into $(VENV)"
	@$(PIP) --editable ".[all]"
	@touch $@

$(VENV)/.installed-for-tests: $(VENV)/.installed
	@echo "Installing the test tools"
	@$(PIP) --editable ".[test]"
	@touch $@

clean:
	rm -rf "$(VENV)" build dist .mypy_cache .pytest_cache .ruff_cache
