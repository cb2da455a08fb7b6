# The default sandbox with Chromium and agent-browser. Build it from the top of the checkout, with
# --build-arg SANDBOX=IMAGE.
# scripts/images replaces the stage `parts` with the agent-browser that it has installed.
ARG SANDBOX
ARG BASE=debian:12-slim

FROM ${BASE} AS parts
COPY scripts /source/scripts
RUN mkdir -p /build/lib/sandmoat && \
    SANDMOAT_BUILD_DIR=/build bash -ec '. /source/scripts/lib/common.sh; install_agent_browser'

FROM ${SANDBOX}
USER 0:0
RUN apt-get -q update && apt-get -q install -y --no-install-recommends chromium fonts-dejavu-core && \
    rm -rf /var/lib/apt/lists/*
COPY --from=parts /build/lib/sandmoat/agent-browser /usr/local/bin/agent-browser
USER 1000:1000
