VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
LDFLAGS := -X example.com/muster/services/internal/base/version.Version=$(VERSION)
GO_TEST := go test -count=1 $(TESTFLAGS)

PREFIX      ?= $(HOME)/.local
PLATFORMS   ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
IMAGE_BUILD ?= docker build

PROGRAMS := $(notdir $(wildcard services/cmd/*))
PACKAGES := ./proto/... ./services/... ./integration/...
SCRIPTS  := infra/scripts
TOOLS    := .cache/tools
# buf finds its plugins on the PATH.
WITH_TOOLS := PATH="$(CURDIR)/$(TOOLS):$$PATH"

provided = "$$($(SCRIPTS)/provide-tool.sh $(1))/$(1)"

.PHONY: help build install dist images run test test-unit test-web test-integration test-compose test-torchrun chaos bench generate clean
.PHONY: lint lint-go lint-proto lint-scripts lint-monitoring lint-examples lint-web

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-17s %s\n", $$1, $$2 }' Makefile

build: ## Build every binary into bin/
	go build -ldflags '$(LDFLAGS)' -o bin/ ./services/cmd/...

install: build ## Copy the binaries to PREFIX/bin, by default ~/.local/bin
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 $(addprefix bin/,$(PROGRAMS)) "$(DESTDIR)$(PREFIX)/bin"

dist: ## Put an archive for each of PLATFORMS in dist/, with checksums
	$(SCRIPTS)/dist.sh '$(VERSION)' $(PLATFORMS)

images: ## Build an image of each binary, named REGISTRY/NAME:VERSION
	for program in $(PROGRAMS); do \
	  $(IMAGE_BUILD) -f infra/Dockerfile --build-arg PROGRAM=$$program --build-arg VERSION='$(VERSION)' \
	    -t $(addsuffix /,$(REGISTRY))$$program:'$(VERSION)' . || exit; \
	done

run: ## Run the trial with a simulated fleet; ARGS adds flags
	@$(SCRIPTS)/provide-postgres.sh >/dev/null
	go build -ldflags '$(LDFLAGS)' -o bin/ ./services/cmd/muster
	exec bin/muster dev --demo --data-dir .muster $(ARGS)

test: test-unit test-web test-integration ## Run every test; TESTFLAGS adds flags

test-unit: ## Run the unit tests with the race detector
	@$(SCRIPTS)/provide-postgres.sh >/dev/null
	$(GO_TEST) -race ./proto/... ./services/...

# The zone is half an hour off the hour, so that a time in UTC cannot pass for a local one.
test-web: ## Run the web page's unit tests, in a fixed locale and time zone
	env LC_ALL=en_US.UTF-8 TZ=Asia/Kolkata $(call provided,node) --test --test-reporter=dot services/api/internal/web/test/*.test.js

# These tests install servers themselves, as only they know whether containers will do.
test-integration: build ## Test the binaries on Apache Kafka and PostgreSQL
	$(GO_TEST) -p 1 -timeout 25m ./integration/...

test-compose: ## Bring compose.yaml up on Docker, apart from any stack of yours, and test it
	$(GO_TEST) -v -timeout 0 ./integration -run '^TestComposeOnDocker$$' -compose -compose-override '$(COMPOSE_OVERRIDE)'

test-torchrun: build ## Run torchrun as a gang on workers, and kill one; installs PyTorch in .cache if need be
	$(GO_TEST) -v -timeout 0 ./integration -run '^TestTorchrun' -torchrun

SEED    ?= $(shell date +%s)
FAULTS  ?= 200
REPORTS ?= 500000
RATE    ?= 500
chaos: build ## Inject FAULTS faults over REPORTS reports at RATE a second, from SEED; takes about 40 minutes
	$(GO_TEST) -v -timeout 0 ./integration/robustness -seed $(SEED) -faults $(FAULTS) -reports $(REPORTS) -rate $(RATE)

BENCH ?= .
bench: build ## Measure the targets, or those that BENCH matches; takes over an hour
	$(GO_TEST) -v -timeout 0 -run '^$$' -bench '$(BENCH)' -benchtime 1x ./integration/benchmark

generate: $(TOOLS)/buf ## Regenerate what comes from the .proto files and the migrations
	cd proto && $(WITH_TOOLS) buf generate
	$(SCRIPTS)/lint-web.sh --generate
	$(MAKE) build
	$(GO_TEST) ./integration -run TestSchemaFiles -write-schemas

lint: lint-proto lint-go lint-scripts lint-monitoring lint-examples lint-web ## Run every static check

lint-go: $(TOOLS)/golangci-lint
	go vet $(PACKAGES)
	$(TOOLS)/golangci-lint run --allow-serial-runners $(PACKAGES)

lint-proto: $(TOOLS)/buf
	$(TOOLS)/buf lint proto
	$(TOOLS)/buf format --diff --exit-code proto
	$(WITH_TOOLS) $(SCRIPTS)/check-generated.sh

lint-scripts:
	$(call provided,shellcheck) --external-sources $(SCRIPTS)/*.sh .ci/run

lint-monitoring:
	$(call provided,promtool) check config infra/monitoring/prometheus.yaml
	$(call provided,promtool) test rules infra/monitoring/alerts_test.yaml

lint-examples:
	$(SCRIPTS)/lint-examples.sh

lint-web:
	$(SCRIPTS)/lint-web.sh

clean: ## Remove the binaries and built tools; the trial's data stays
	rm -rf bin dist .cache

INSTALL_TOOLS = cd $(<D) && GOWORK=off GOBIN="$(CURDIR)/$(TOOLS)" go install tool

$(TOOLS)/buf: infra/tools/buf/go.mod infra/tools/buf/go.sum
	$(INSTALL_TOOLS)

$(TOOLS)/golangci-lint: infra/tools/lint/go.mod infra/tools/lint/go.sum
	$(INSTALL_TOOLS)
