# The default sandbox: OpenCode and the tools that agents reach for first. Build it from the top of the checkout.
# scripts/images replaces the stage `parts` with the OpenCode that it has installed.
ARG BASE=debian:12-slim

FROM ${BASE} AS parts
COPY scripts /source/scripts
RUN mkdir -p /build/lib/sandmoat && \
    SANDMOAT_BUILD_DIR=/build bash -ec '. /source/scripts/lib/common.sh; install_opencode'

FROM ${BASE}
RUN apt-get -q update && apt-get -q install -y --no-install-recommends \
      ca-certificates curl git git-lfs python3 python3-pip rclone ripgrep && \
    rm -rf /var/lib/apt/lists/* && \
    useradd --uid 1000 --user-group --create-home --shell /bin/bash agent
COPY --from=parts /build/lib/sandmoat/opencode /usr/local/bin/opencode
USER 1000:1000
WORKDIR /workspace
