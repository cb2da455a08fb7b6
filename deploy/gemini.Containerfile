# The default sandbox with Gemini CLI and Node. Build it from the top of the checkout, with --build-arg SANDBOX=IMAGE.
# scripts/images replaces the stage `parts` with the agent that it has installed.
ARG SANDBOX
ARG BASE=debian:12-slim

FROM ${BASE} AS parts
COPY scripts /source/scripts
RUN mkdir -p /build/lib/sandmoat && \
    SANDMOAT_BUILD_DIR=/build bash -ec '. /source/scripts/lib/common.sh; install_agent gemini'

FROM ${SANDBOX}
USER 0:0
COPY --from=parts /build/lib/sandmoat/agents /opt/agents
RUN ln -s /opt/agents/node/bin/node /opt/agents/gemini/node_modules/.bin/gemini /usr/local/bin/
USER 1000:1000
